"""LabVIEW's TDMS, through npTDMS."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.formats.channels import interleaved
from hwloop.formats.recording import Contents, dtype_name, in_chunks
from hwloop.formats.units import parse_unit
from hwloop.formats.variables import Variables, Vector


def read(path: Path, stack: ExitStack) -> Contents:
    try:
        from nptdms import TdmsFile
    except ImportError:
        raise InputError(f"Reading {path} needs npTDMS. Install it with `pip install nptdms`.") from None
    file = stack.enter_context(TdmsFile.open(stack.enter_context(path.open("rb"))))
    variables = Variables(path, scalars={(): dict(file.properties)})
    for group in file.groups():
        variables.scalars[group.name,] = dict(group.properties)
        for channel in group.channels():
            name, properties = (group.name, channel.name), dict(channel.properties)
            if properties.get("wf_increment") == 1:  # LabVIEW's default, for data that had no timing
                del properties["wf_increment"]
            elif "wf_increment" in properties and (unit := parse_unit(str(properties.get("wf_xunit_string")))):
                properties["wf_increment"] *= unit.scale
            variables.scalars[name] = properties
            dtype = np.dtype(float) if channel.dtype.kind == "M" else channel.dtype
            if len(channel) == 1:
                variables.note(name[:1], channel.name, channel[0])
            elif len(channel) and dtype_name(dtype):
                variables.vectors[name] = Vector(len(channel), dtype, partial(_pieces, channel))
    channels = variables.contents().channels
    for place, found in channels.items():
        # NI's RF tools write a complex waveform as one real channel.
        if found.dtype[0] == "r" and "interleaved" in str(variables.scalars[place].get("NI_RF_WaveformType")).lower():
            channels[place] = interleaved(found)
    return Contents(channels)


def _pieces(channel: Any) -> Iterator[Array]:
    """A logger writes many small chunks and a generator one large one. Time stamps become seconds."""
    start = channel[0] if channel.dtype.kind == "M" else None
    for piece in in_chunks(chunk[:] for chunk in channel.data_chunks()):
        yield piece if start is None else (piece - start) / np.timedelta64(1, "s")
