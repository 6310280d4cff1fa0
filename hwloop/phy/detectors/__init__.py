"""Classical receivers: from `rx_symbols`, `channel` and `noise_variance` to decisions."""

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.phy.constellation import is_square_qam
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.detectors.iterative import iterate
from hwloop.phy.detectors.linear import equalise, equalise_real
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.detectors.tree import tree_decisions
from hwloop.phy.layout import Layout
from hwloop.phy.modem import Multicarrier

CLASSICAL = ("linear", "id", "tree")


def best_receiver(layout: Layout) -> str:
    """The strongest classical receiver for a waveform. On orthogonal carriers they all decide alike."""
    return "tree" if layout.modem.alpha < 1 and is_square_qam(layout.constellation) else "linear"


def require_suitable(name: str, layout: Layout) -> None:
    if name not in CLASSICAL:
        raise InputError(f"There is no classical receiver {name!r}. Choose from {', '.join(CLASSICAL)}.")
    if name != "linear" and not is_square_qam(layout.constellation):
        raise InputError(
            f"The {name} receiver takes QPSK and square QAM, and waveform.modulation is "
            f"{layout.waveform.modulation}. Use linear, or a trained model."
        )


def detect(name: str, layout: Layout, received: Array, channel: Array, noise_variance: Array) -> Detection:
    """Soft symbols, labels and LLRs for `received` `(frames, symbols, carriers)`, from the receiver of that name.

    `channel` is `(frames, carriers)` and `noise_variance` `(frames,)`.
    """
    require_suitable(name, layout)
    modem, points = layout.modem, layout.constellation
    if modem.alpha < 1 and name == "id":
        return iterate(modem, points, received, channel, noise_variance)
    if modem.alpha < 1 and name == "tree":
        assert isinstance(modem, Multicarrier)
        labels, llrs = tree_decisions(modem, points, received, channel, noise_variance, soft=True)
        return Detection.from_llrs(llrs, points, labels)
    estimates, variances = _linear(layout, received, channel, noise_variance)
    found = Detection.from_estimates(estimates, variances[:, None], points)
    return Detection.from_llrs(found.llrs, points, found.labels) if name == "tree" else found


def decide(layout: Layout, received: Array, channel: Array, noise_variance: Array) -> Array:
    """The labels `(frames, symbols, carriers)` that `best_receiver` chooses, without the cost of soft outputs."""
    if best_receiver(layout) == "tree":
        assert isinstance(layout.modem, Multicarrier)
        return tree_decisions(layout.modem, layout.constellation, received, channel, noise_variance)[0]
    return nearest_labels(_linear(layout, received, channel, noise_variance)[0], layout.constellation)


def _linear(layout: Layout, received: Array, channel: Array, noise_variance: Array) -> tuple[Array, Array]:
    modem = layout.modem
    if isinstance(modem, Multicarrier) and modem.alpha < 1 and not layout.constellation.imag.any():
        return equalise_real(modem, received, channel, noise_variance)
    return equalise(modem, received, channel, noise_variance)
