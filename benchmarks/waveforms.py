"""Waveforms drawn from the whole range of `[waveform]`: each is refused, or loses no frame and is near theory.

python -m benchmarks.waveforms [DRAWS [FIRST]]

Draws with an even seed meet white noise alone. The others also meet DC and offsets of timing, clock and carrier.
"""

import sys
from collections import defaultdict

import numpy as np

from benchmarks.timing import heading, row
from tests.waveform_range import draw_settings, load, measure


def main(draws=2000, first=0):
    outcomes, refused = defaultdict(list), 0
    for seed in range(first, first + draws):
        settings = draw_settings(seed)
        if (waveform := load(settings)) is None:
            refused += 1
            continue
        outcome = measure(waveform, seed, offsets=bool(seed % 2))
        family = "Single carrier" if waveform.carriers == 1 else "OFDM" if waveform.alpha == 1 else "SEFDM"
        outcomes[family, "real" if waveform.is_real else "complex"].append(outcome)
        if not outcome.passed:
            settings.pop("points", None)
            print(f"Draw {seed} fails by {outcome.loss_db:.2f} dB: {outcome}, for {settings}", flush=True)

    caption = f"{draws:,} draws, of which {refused} are refused since their sample rate cannot hold their band."
    heading(caption, "Waveform", "Draws", "Failed", "Frames lost", "Median loss, dB", "Largest loss, dB")
    for name, some in sorted(outcomes.items()):
        losses = [outcome.loss_db for outcome in some]
        lost = f"{sum(outcome.lost for outcome in some)} of {sum(outcome.frames for outcome in some):,}"
        failed = sum(not outcome.passed for outcome in some)
        row(", ".join(name), str(len(some)), str(failed), lost, f"{np.median(losses):.2f}", f"{max(losses):.2f}")
    return int(not all(outcome.passed for some in outcomes.values() for outcome in some))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
