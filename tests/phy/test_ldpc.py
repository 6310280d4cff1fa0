"""The NR LDPC code, against Sionna and its own parity checks."""

import numpy as np
import pytest
import torch
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder

from hwloop import InputError
from hwloop.phy.ldpc import NrLdpc

# Both sides of each boundary in the choice of base graph and of lifting.
EDGES = [(12, 60), (192, 384), (193, 384), (292, 336), (293, 336), (560, 1200), (561, 1200), (640, 960), (641, 960)]
EDGES += [(750, 1500), (1005, 1500), (1006, 1500), (3824, 7680), (3825, 7680), (3840, 15360), (8448, 25344)]


def noisy_llrs(code, count, ebn0_db, rng):
    bits = rng.integers(0, 2, (count, code.k), np.uint8)
    variance = code.n / code.k / 2 / 10 ** (ebn0_db / 10)
    received = 2.0 * code.encode(bits) - 1 + variance**0.5 * rng.standard_normal((count, code.n))
    return bits, (2 * received / variance).astype(np.float32)


def test_the_encoder_is_bit_exact_with_sionna(rng):
    drawn = [(k, 24 * int(k / rng.uniform(0.35, 0.85) / 24 + 1)) for k in rng.integers(60, 3000, 24).tolist()]
    graphs = set()
    for index, (k, n) in enumerate(EDGES + drawn):
        per_symbol = [None, 2, 4, 6, 1, 3][index % 6]
        code, bits = NrLdpc(k, n, per_symbol), rng.integers(0, 2, (3, k))
        expected = LDPC5GEncoder(k, n, per_symbol)(torch.tensor(bits, dtype=torch.float32)).numpy()
        assert code.encode(bits).dtype == np.uint8
        np.testing.assert_array_equal(code.encode(bits), expected, f"{k}, {n}, {per_symbol}")
        graphs.add((code.graph.base_graph, code.graph.lifting))
    assert len(graphs) > 20


@pytest.mark.parametrize(("decoder", "weakest"), [("fast", 0.1), ("exact", 1)])
@pytest.mark.parametrize(("k", "n"), [*EDGES, (20, 400), (300, 316)])
def test_clean_codewords_come_back_at_any_scale(k, n, decoder, weakest, rng):
    code = NrLdpc(k, n, 4)
    bits = rng.integers(0, 2, (5, k))
    signs = 2.0 * code.encode(bits) - 1
    decoded = code.decode(signs * np.array([[weakest], [2], [6], [1e6], [np.inf]]), decoder=decoder)
    assert decoded.dtype == np.uint8
    np.testing.assert_array_equal(decoded, bits)


@pytest.mark.parametrize(("k", "n", "ebn0_db"), [(750, 1500, 1.0), (100, 500, 0.5), (800, 1000, 2.7)])
@pytest.mark.slow
def test_decoders_fail_no_more_than_sionna_does_a_tenth_of_a_db_lower(k, n, ebn0_db):
    code = NrLdpc(k, n)
    bits, lower = noisy_llrs(code, 200, ebn0_db - 0.1, np.random.default_rng(1))
    _, llrs = noisy_llrs(code, 200, ebn0_db, np.random.default_rng(1))
    peer = (LDPC5GDecoder(LDPC5GEncoder(k, n))(torch.tensor(lower)).numpy() != bits).mean()
    for decoder in ("fast", "exact"):
        assert 0 < (code.decode(llrs, decoder=decoder) != bits).mean() <= peer


def test_repetition_adds_the_copies_up(rng):
    code = NrLdpc(100, 3000)
    bits, llrs = noisy_llrs(code, 100, 3.5, rng)
    assert (code.decode(llrs) != bits).any(axis=1).mean() < 0.03


def test_any_batch_shape_and_memory_order_gives_the_same_bits(rng):
    code = NrLdpc(750, 1500, 6)
    bits, llrs = noisy_llrs(code, 210, 2.5, rng)
    np.testing.assert_array_equal(code.decode(np.asfortranarray(llrs, np.float64)), bits)
    np.testing.assert_array_equal(code.decode(llrs[7]), bits[7])
    assert code.decode(llrs.reshape(7, 30, -1)).shape == (7, 30, 750)
    assert code.decode(llrs[:0]).shape == (0, 750)
    assert code.encode(bits[:0]).shape == (0, 1500)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: NrLdpc(11, 40), "12 to 8448"),
        (lambda: NrLdpc(750, 760), "rate"),
        (lambda: NrLdpc(750, 1500, 7), "whole number of symbols"),
        (lambda: NrLdpc(750.5, 1500), "whole numbers"),
        (lambda: NrLdpc(4000, 20000), "3840"),
        (lambda: NrLdpc(20, 40).encode(np.full((1, 20), 2)), "0 or 1"),
        (lambda: NrLdpc(20, 40).encode(np.zeros((20, 1))), "shape"),
        (lambda: NrLdpc(20, 40).encode([[0] * 20, [1]]), "rows differ"),
        (lambda: NrLdpc(20, 40).decode(np.full((1, 40), np.nan)), "NaN"),
        (lambda: NrLdpc(20, 40).decode(np.zeros((1, 40), complex)), "real"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
