"""This module draws the paper's seven figures from the stored results."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.paper.parts import Part, Row, rows_by_task
from bench.paper.tables import labels_of
from fastc3po.risk.families import parse

Panel = Callable[[Axes], None]

_PROFILES = ("neutral", "cpt", "wang:-0.75", "wang:0.75")
_RANKS = 100
_CURVE_LABELS = {
    "outcome": "Outcome in training",
    "cost": "Cost in training",
    "return": "Return in training",
}
_HIDDEN_TAIL = 0.002  # the share of worst episodes that a histogram's axis leaves out


def draw_all(results: Path, out: Path) -> Iterator[Path]:
    """Draw each figure that has results in the folder `results`, and yield its file."""
    out.mkdir(parents=True, exist_ok=True)
    for number, panels in panels_of_figures(results).items():
        if not panels:
            continue
        figure = Figure(figsize=(3.8 * len(panels), 3), layout="constrained")
        for axes, panel in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            panel(axes)
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False, fontsize="small")
        figure.savefig(file := out / f"figure-{number}.png", dpi=130)
        yield file


def panels_of_figures(results: Path) -> dict[int, list[Panel]]:
    """List the panels of each figure, by its number in the paper."""
    outcome, cost, returns = (partial(_curves, measure) for measure in _CURVE_LABELS)
    contents: dict[int, tuple[Part, Sequence[Callable[..., None]]]] = {
        2: ("figure-2", (outcome, cost, _histograms)),
        3: ("figures-3-to-5", (outcome,)),
        4: ("figures-3-to-5", (cost,)),
        5: ("figures-3-to-5", (_histograms,)),
        6: ("figure-6", (returns,)),
        7: ("figure-7", (outcome,)),
    }
    panels: dict[int, list[Panel]] = {1: [_distortions, _weights]}
    for number, (part, kinds) in contents.items():
        found = rows_by_task(part, results).items()
        panels[number] = [partial(kind, task, rows) for task, rows in found for kind in kinds]
    return panels


def _distortions(axes: Axes) -> None:
    shares = np.linspace(0, 1, 201)
    for name in _PROFILES:
        axes.plot(shares, parse(name).distortion(shares), label=name)
    axes.set(xlabel="Share p of outcomes, worst first", ylabel="Distortion w(p)")


def _weights(axes: Axes) -> None:
    for name in _PROFILES:
        axes.plot(np.arange(1, _RANKS + 1), parse(name).weights(_RANKS), label=name)
    axes.set(xlabel=f"Rank among {_RANKS} outcomes, worst first", ylabel="Weight")


def _curves(measure: str, task: str, rows: Sequence[Row], axes: Axes) -> None:
    """Draw each row's mean learning curve, shaded by the standard deviation over its seeds."""
    for row, label in zip(rows, labels_of(rows), strict=True):
        steps, mean, std = (np.array(row["curves"][measure][x]) for x in ("steps", "mean", "std"))
        [line] = axes.plot(steps / 1e6, mean, label=label)
        axes.fill_between(
            steps / 1e6, mean - std, mean + std, color=line.get_color(), alpha=0.2, linewidth=0
        )
    axes.set(title=task, xlabel="Millions of steps", ylabel=_CURVE_LABELS[measure])


def _histograms(task: str, rows: Sequence[Row], axes: Axes) -> None:
    """Draw the distribution of each row's outcomes, over the test episodes of all of its seeds."""
    lowest = np.inf
    for row, label in zip(rows, labels_of(rows), strict=True):
        edges, counts = (np.array(row["histogram"][key]) for key in ("edges", "counts"))
        bins, shares = np.arange(edges[0], edges[-1] + 2), counts / counts.sum()
        axes.hist(edges, bins.tolist(), weights=shares, histtype="step", label=label)
        lowest = min(lowest, edges[np.searchsorted(shares.cumsum(), _HIDDEN_TAIL)])
    axes.set(title=task, xlabel="Outcome of a test episode", ylabel="Share of episodes")
    axes.set_xlim(left=lowest)
