"""What reading from HDF5 costs a training epoch."""

from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.timing import race, timed
from hwloop.learn import CaptureDataset, EVMLoss
from hwloop.learn.losses import to_rails
from hwloop.learn.receivers.networks import mlp
from tests.links import simulate

BATCH = 128


def epoch(session):
    dataset = CaptureDataset(simulate(session.folder / "train.h5", session.scaled(1000, 20), 1, {}))
    received, sent = (torch.cat(parts) for parts in zip(*dataset.batches(4096), strict=True))
    network, rng = mlp(64), np.random.default_rng(0)
    optimiser = torch.optim.NAdam(network.parameters(), foreach=True)

    def train(batches):
        for inputs, target in batches():
            optimiser.zero_grad()
            EVMLoss()(network(to_rails(inputs)), target).backward()
            optimiser.step()

    pairs = {
        "A shuffled epoch of `mlp` from HDF5": (
            lambda: dataset.batches(BATCH, rng),
            lambda: ((received[rows], sent[rows]) for rows in torch.randperm(len(sent)).split(BATCH)),
        ),
        "The same through a DataLoader": (
            lambda: DataLoader(dataset, BATCH, shuffle=True),
            lambda: DataLoader(TensorDataset(received, sent), BATCH, shuffle=True),
        ),
    }
    for work, pair in pairs.items():
        file_s, memory_s = (run.cpu_s for run in race(*(partial(timed, train, batches) for batches in pair)))
        beside, excess = f"tensors in memory, {memory_s:.2f} s", file_s / memory_s - 1
        session.target(work, f"{file_s:.2f} s", beside, f"{excess:+.0%}", "at most +15%", excess <= 0.15)
