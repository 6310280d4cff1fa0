"""Sionna's K-best detector, its LDPC decoder and its coded link, on one thread."""

from importlib.metadata import version

import numpy as np
import torch
from sionna.phy.channel import AWGN
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import BinarySource, Demapper, Mapper
from sionna.phy.mimo import KBestDetector

NAME = f"Sionna {version('sionna-no-rt')}"
PATHS = 64
BATCH_BITS = 25_000
"""Near the batch at which its decoder is quickest on a CPU."""

torch.set_num_threads(1)
torch.set_grad_enabled(False)


def k_best(correlation, received, noise_variance):
    """The QPSK bits of matched-filter outputs `(frames, symbols, carriers)`.

    It gets the square factor of the MMSE-augmented matrix and whitened input, which is the least work for it.
    """
    _, symbols, carriers = received.shape
    noise = noise_variance * np.eye(carriers)
    lower = np.linalg.cholesky(correlation + noise)
    whitened = torch.tensor(received @ np.linalg.inv(lower).T, dtype=torch.complex64)
    matrix, covariance = (
        torch.tensor(each, dtype=torch.complex64).expand(symbols, -1, -1) for each in (lower.conj().T, noise)
    )
    detector = KBestDetector("bit", carriers, PATHS, "qam", 2, hard_out=True)
    return lambda: np.stack([detector(frame, matrix, covariance) for frame in whitened])


def decode(k, llrs):
    """The message bits of `llrs` `(codewords, n)`, after the default 20 rounds."""
    decoder = LDPC5GDecoder(LDPC5GEncoder(k, llrs.shape[1]))
    batches = torch.tensor(llrs).split(BATCH_BITS // k)
    return lambda: torch.cat([decoder(batch) for batch in batches]).numpy()


def coded_link(ebn0_db, batches):
    """64-QAM with the (1500, 750) code. The work counts errors, and returns the number of bits."""
    encoder, source, channel = LDPC5GEncoder(750, 1500, 6), BinarySource(), AWGN()
    mapper, demapper, decoder = Mapper("qam", 6), Demapper("app", "qam", 6), LDPC5GDecoder(encoder)
    noise, codewords = torch.tensor(10 ** (-ebn0_db / 10) / 3), BATCH_BITS // 750

    def work():
        errors = 0
        for _ in range(batches):
            bits = source([codewords, 750])
            errors += int((decoder(demapper(channel(mapper(encoder(bits)), noise), noise)) != bits).sum())
        assert errors < 0.02 * batches * BATCH_BITS
        return batches * codewords * 750

    return work
