"""Commits: a file is whole wherever its writer stops, and a reader keeps the view that it opened."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwloop.capture import journal
from hwloop.capture.journal import JournalledFile, Snapshot, start_journal

WRITE = st.tuples(st.integers(0, 20_000), st.integers(1, 9000))
COMMITS = st.lists(st.lists(WRITE, max_size=4), min_size=1, max_size=4)


def play(folder, commits, watch, cut):
    """Make the commits, calling `watch` with the states that may be seen, in and after each write to the disk."""
    data, log = folder / "data", folder / "log"
    data.write_bytes(b"")
    log.unlink(missing_ok=True)
    start_journal(log)
    model, rng, write_at, states = bytearray(), np.random.default_rng(0), journal.write_at, [b""]

    def in_two(file, place, content):
        if file.name not in (data, log):
            return write_at(file, place, content)
        half = round(cut * len(content))
        for offset, part in (0, content[:half]), (half, content[half:]):
            write_at(file, place + offset, part)
            watch(data, log, list(states))
        return None

    with pytest.MonkeyPatch.context() as patch, JournalledFile(data, log) as file:
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(journal, "write_at", in_two)
        for writes in commits:
            for place, length in writes:
                model += bytes(max(0, place + length - len(model)))
                model[place : place + length] = content = rng.bytes(length)
                file.seek(place)
                file.write(content)
            states.append(bytes(model))
            file.commit()
            del states[0]
            watch(data, log, list(states))
        file.settle()
    assert data.read_bytes() == model


@settings(max_examples=40)
@given(COMMITS, st.floats(0, 1))
def test_a_file_cut_off_anywhere_is_a_whole_commit_without_its_journal(tmp_path_factory, commits, cut):
    folder = tmp_path_factory.getbasetemp()

    def watch(data, log, states):
        (folder / "copy").write_bytes(data.read_bytes())
        with Snapshot(folder / "copy") as snapshot:
            seen = [state for state in states if snapshot.read_at(0, len(state)) == state]
        assert seen
        start_journal(folder / "new log")
        JournalledFile(folder / "copy", folder / "new log").close()
        assert (folder / "copy").read_bytes().startswith(seen[-1])

    play(folder, commits, watch, cut)


@given(COMMITS, st.floats(0, 1))
def test_a_reader_that_opens_at_any_moment_keeps_its_view(tmp_path_factory, commits, cut):
    views = []
    with ExitStack() as stack:

        def watch(data, log, states):
            views.append((stack.enter_context(Snapshot(data, [log])), states))

        play(tmp_path_factory.getbasetemp(), commits, watch, cut)
        for snapshot, states in views:
            assert any(snapshot.read_at(0, len(state)) == state for state in states)
