"""A figure of six panels for each task, as SVG for the page and as pages of one PDF."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from fastc3po.study.records import Curves
from fastc3po.study.report.comparison import Comparison, Variant
from fastc3po.study.statistics import Floats

# A figure shows only as many variants as it has colours: more lines could not be told apart.
COLOURS = [*map(to_hex, colormaps["tab10"](range(10))), "#000000", "#000080"]

_CURVE_POINTS = 150
_HISTOGRAM_BINS = 40
_RANKS = 200
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # finding a place for each title would lay the axes out again
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "fastc3po",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}


def draw(comparisons: Sequence[Comparison]) -> tuple[list[bytes], bytes]:
    """An SVG for each comparison, and the PDF of them all."""
    images, document = [], io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        with PdfPages(document, metadata={"CreationDate": None}) as pages:
            for comparison in comparisons:
                figure, image = _figure(comparison), io.BytesIO()
                figure.savefig(image, format="svg", metadata={"Date": None})
                images.append(image.getvalue())
                pages.savefig(figure)
    return images, document.getvalue()


def band(runs: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats, Floats]:
    """Steps, and the mean and standard deviation over runs at each, all [P].

    Each run gives steps and values [I]. Neighbouring iterations are averaged first.
    """
    width = max(steps[-1] for steps, _ in runs) / _CURVE_POINTS
    sums = np.zeros((3, len(runs), _CURVE_POINTS))
    for row, (steps, values) in enumerate(runs):
        known = np.isfinite(values)
        bins = np.minimum(np.ceil(steps[known] / width).astype(int), _CURVE_POINTS) - 1
        for part, terms in enumerate((None, steps[known], values[known])):
            sums[part, row] = np.bincount(bins, terms, _CURVE_POINTS)
    counts, steps, values = sums[:, :, sums[0].any(axis=0)]
    present = counts > 0
    means = values / np.maximum(counts, 1)
    return (
        steps.sum(axis=0) / counts.sum(axis=0),
        means.mean(axis=0, where=present),
        means.std(axis=0, where=present),
    )


def _figure(comparison: Comparison) -> Figure:
    penalty = comparison.penalty
    shown = dict(zip(COLOURS, comparison.variants, strict=False))
    figure, axes = _frame(comparison.task, shown)
    curves: dict[str, Callable[[Curves], Floats]] = {
        "Outcome in training (sampled)": lambda run: run.returns - penalty * run.costs,
        "Cost in training (sampled)": lambda run: run.costs,
        "Policy entropy": lambda run: run.entropy,
    }
    for panel, (title, quantity) in zip(axes[0], curves.items(), strict=True):
        panel.set(title=title, xlabel="steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        for colour, variant in shown.items():
            runs = [(run.curves.steps, quantity(run.curves)) for run in variant.records]
            steps, mean, spread = band(runs)
            panel.plot(steps, mean, color=colour, marker="o" if len(steps) == 1 else "")
            panel.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.15, lw=0)
    _draw_outcomes(axes[1, 0], axes[1, 1], shown, penalty)
    _draw_weights(axes[1, 2], shown)
    return figure


def _frame(title: str, shown: dict[str, Variant]) -> tuple[Figure, np.ndarray]:
    """The figure with its title and legend, and its empty axes [2, 3]."""
    labels = [textwrap.fill(variant.label, 140) for variant in shown.values()]
    columns = min(len(labels), 4, max(1, 140 // (max(map(len, labels)) + 8)))
    lines = -(-len(labels) // columns) + sum(label.count("\n") for label in labels)
    # In inches. A layout engine would double the time that drawing takes.
    header = 0.75 + 0.2 * lines
    height = 5.8 + header
    figure = Figure((11, height))
    margins = {"left": 0.065, "right": 0.985, "bottom": 0.5 / height, "top": 1 - header / height}
    axes = figure.subplots(2, 3, gridspec_kw={**margins, "hspace": 0.4, "wspace": 0.28})
    for panel in axes.flat:
        panel.xaxis.set_label_coords(0.5, -0.12)
        panel.yaxis.set_label_coords(-0.17, 0.5)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    figure.suptitle(title, y=1 - 0.08 / height, size=12, weight="bold")
    figure.legend(
        [Line2D([], [], color=colour, linewidth=2.5) for colour in shown],
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, 1 - 0.28 / height),
        ncols=columns,
        frameon=False,
    )
    return figure, axes


def _draw_outcomes(histogram: Axes, cdf: Axes, shown: dict[str, Variant], penalty: float) -> None:
    label = f"return - {penalty:g} × cost"
    histogram.set(title="Outcomes in evaluation", xlabel=label, ylabel="share of episodes")
    cdf.set(title="Their distribution function", xlabel=label, ylabel="share at or below")
    outcomes = {
        colour: np.sort(np.concatenate([seed.outcomes(penalty) for seed in variant.scores]))
        for colour, variant in shown.items()
        if variant.scores
    }
    if not outcomes:
        for panel in (histogram, cdf):
            panel.set(xticks=[], yticks=[])
            panel.text(0.5, 0.5, "not evaluated", ha="center", color="grey")
        return
    edges = np.histogram_bin_edges(np.concatenate(list(outcomes.values())), _HISTOGRAM_BINS)
    for colour, ordered in outcomes.items():
        histogram.stairs(np.histogram(ordered, edges)[0] / len(ordered), edges, color=colour)
        ranks = np.unique(np.linspace(0, len(ordered) - 1, 1000).round().astype(int))
        shares = (ranks + 1) / len(ordered)
        cdf.step([ordered[0], *ordered[ranks]], [0, *shares], where="post", color=colour)
    cdf.axhline(0.05, color="grey", linewidth=0.6, linestyle=":")


def _draw_weights(panel: Axes, shown: dict[str, Variant]) -> None:
    panel.set(title="Weight by rank in training", xlabel="rank, from worst (0) to best (1)")
    ranks = (np.arange(_RANKS) + 0.5) / _RANKS
    for colour, variant in shown.items():
        settings = variant.records[0].settings
        losses = settings.risk.weights(_RANKS, settings.tail)
        gains = settings.risk._gain_weights(_RANKS, settings.tail)
        panel.plot(ranks, losses, color=colour)
        if not np.array_equal(gains, losses, equal_nan=True):
            panel.plot(ranks, gains, color=colour, linestyle="--")
            panel.set_title("Weight by rank in training (dashed: gains)")
    panel.set_ylim(bottom=0)
