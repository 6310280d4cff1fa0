"""How the models in a report were trained."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from hwloop.report.findings import Findings
from hwloop.report.labels import literal
from hwloop.report.parts import NothingToDraw
from hwloop.report.style import COLUMN, PAGE, Plot, series, styled


@styled
def training_figure(findings: Findings) -> Plot:
    """Each model's losses as it was trained, or whichever curve it stored if it has no loss."""
    histories = {name: model.history for name, model in findings.models.items() if len(model.history) > 1}
    if not histories:
        raise NothingToDraw("No receiver here is a model with a training history.")
    rows = -(-len(histories) // 3)
    figure = Plot(COLUMN if len(histories) == 1 else PAGE, 2.3 * rows)
    for place, (name, history) in enumerate(histories.items(), 1):
        axes = figure.add_subplot(rows, -(-len(histories) // rows), place)
        step, *keys = history
        curves = {key: np.array(history[key], float) for key in history}
        losses = [key for key in keys if "loss" in key]
        for index, key in enumerate(losses or keys[:1]):
            known = np.isfinite(curves[key])
            label = literal(key.removesuffix("_loss").replace("_", " "))
            style: dict[str, Any] = series(index) | {"label": label, "markevery": max(1, int(known.sum()) // 10)}
            axes.plot(curves[step][known], curves[key][known], **style)
        axes.set(xlabel=literal(step.replace("_", " ").capitalize()), ylabel="Loss" if losses else literal(keys[0]))
        axes.set_title(f"{literal(name, 24)} ({literal(findings.models[name].kind)})")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if len(losses) > 1:
            axes.legend()
        figure.record(**{"receiver": name} | curves)
    figure.caption = "Training curves, as stored in each model's file."
    return figure
