"""Figures, and the report that holds them. Each function takes `Findings` and returns a matplotlib figure."""

from hwloop.report.constellations import constellation_figure
from hwloop.report.error_rates import ber_figure
from hwloop.report.findings import Findings
from hwloop.report.heat_maps import ber_map_figure, evm_map_figure
from hwloop.report.link_figures import (
    channel_figure,
    evm_by_subcarrier_figure,
    evm_over_time_figure,
    spectrum_figure,
)
from hwloop.report.pair_figures import nmse_figure, transfer_figure
from hwloop.report.style import save_figure
from hwloop.report.sweep_figures import evm_figure, frames_figure
from hwloop.report.training import training_figure

__all__ = [
    "Findings",
    "ber_figure",
    "ber_map_figure",
    "channel_figure",
    "constellation_figure",
    "evm_by_subcarrier_figure",
    "evm_figure",
    "evm_map_figure",
    "evm_over_time_figure",
    "frames_figure",
    "nmse_figure",
    "save_figure",
    "spectrum_figure",
    "training_figure",
    "transfer_figure",
]
