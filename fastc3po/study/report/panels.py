"""This module plots one task's panels. Each draws the variants, in their colours, on given axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from fastc3po.learning.context import metric_name
from fastc3po.risk.limits import TOTAL, Limit
from fastc3po.study.report.comparison import Variant
from fastc3po.study.report.curves import MeanCurve, mean_curves
from fastc3po.study.statistics import Floats, IntervalEstimate, cost_floor
from fastc3po.study.text import printable

VariantsByColour = dict[str, Variant]
Panel = Callable[[Axes], None]
_CurvesByColour = dict[str, dict[str, MeanCurve]]

_HISTOGRAM_BINS = 40
_CDF_POINTS = 1000
_RANKS = 200
_NAME_LENGTH = 18  # A longer name of a cost would run out of its panel.
_LIMIT_LINE: dict[str, Any] = {"color": "#444444", "linewidth": 0.9, "linestyle": "--"}


class _Cost(NamedTuple):
    """Names a cost that has panels of its own, and holds the only limits that they may show."""

    name: str
    limits: list[Limit]

    @property
    def short_name(self) -> str:
        name = printable(self.name)
        return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"

    @property
    def words(self) -> str:
        return Limit(0, name=self.short_name).cost_in_words

    def key(self, measure: str) -> str:
        """Return the name of this cost's `measure` among a variant's curves."""
        return metric_name(measure, Limit(0, name=self.name))


def make_panels(variants: VariantsByColour, penalty: float) -> dict[str, Panel]:
    """Make a function that draws each panel, under the name that the panel's file will have."""
    curves = {
        colour: mean_curves(variant.runs, variant.episodes.penalty)
        for colour, variant in variants.items()
    }
    outcomes = {
        colour: np.sort(np.concatenate([seed.outcomes(penalty) for seed in variant.scores]))
        for colour, variant in variants.items()
        if variant.scores
    }
    label = f"return - {penalty:g} × cost"
    costs = _limited_costs(variants)
    panels: dict[str, Panel] = {
        "return": partial(_plot_curve, curves, "return"),
        "cost": partial(_plot_cost_curve, curves, costs[0]),
        "outcome": partial(_plot_curve, curves, "outcome"),
        "entropy": partial(_plot_curve, curves, "entropy"),
        "return-against-cost": partial(_plot_return_against_cost, variants, costs[0]),
        "histogram": partial(_plot_histogram, outcomes, label),
        "distribution": partial(_plot_cdf, outcomes, label),
        "weights": partial(_plot_risk_weights, variants),
    }
    logged = {measure for measures in curves.values() for measure in measures}
    for cost in costs:
        if cost.name != TOTAL:
            if cost.key("cost") in logged:
                panels[cost.key("cost")] = partial(_plot_cost_curve, curves, cost)
            against = partial(_plot_return_against_cost, variants, cost)
            panels[cost.key("return-against-cost")] = against
        if cost.key("share_over_limit") in logged:
            panels[cost.key("share-over-limit")] = partial(_plot_share_curve, curves, cost)
    return panels


def _limited_costs(variants: VariantsByColour) -> list[_Cost]:
    """List the total cost, and then each other that some variant limits."""
    limits = dict.fromkeys(limit for variant in variants.values() for limit in variant.limits)
    names = [TOTAL, *sorted({limit.name for limit in limits} - {TOTAL})]
    return [_Cost(name, [limit for limit in limits if limit.name == name]) for name in names]


def _plot_curve(curves: _CurvesByColour, measure: str, axes: Axes, is_cost: bool = False) -> None:
    axes.set(title=f"{measure.title()} in training", xlabel="steps", ylabel=measure)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for colour, measures in curves.items():
        if measure not in measures:  # Only a run that limits a named cost logs it.
            continue
        steps, mean, std = measures[measure]
        axes.plot(steps, mean, color=colour, marker="o" if len(steps) == 1 else "")
        lower = np.maximum(mean - std, cost_floor([mean])) if is_cost else mean - std
        axes.fill_between(steps, lower, mean + std, color=colour, alpha=0.15, lw=0)


def _plot_cost_curve(curves: _CurvesByColour, cost: _Cost, axes: Axes) -> None:
    _plot_curve(curves, cost.key("cost"), axes, is_cost=True)
    heading = "Cost in training" if cost.name == TOTAL else f"Cost of {cost.short_name}"
    axes.set(title=heading, ylabel=cost.words)
    for colour, measures in curves.items():
        if tail := measures.get(cost.key("cost_tail")):
            axes.plot(tail.steps, tail.mean, color=colour, linestyle=":")
            axes.set_title(f"{heading} (dotted: its tail)")
    for limit in cost.limits:
        _draw_limit(limit.level, _limit_label(limit), axes)


def _plot_share_curve(curves: _CurvesByColour, cost: _Cost, axes: Axes) -> None:
    _plot_curve(curves, cost.key("share_over_limit"), axes, is_cost=True)
    on = "in training" if cost.name == TOTAL else f"on {cost.short_name}"
    axes.set(title=f"Over the limit {on}", ylabel="share of episodes")
    chances = [limit for limit in cost.limits if limit.kind == "chance"]
    # A share falls from most episodes to perhaps one in thousands, and may reach 0.
    least = min(limit.share for limit in chances)
    axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(least)), linscale=0.5)
    axes.set_ylim(0, 1.1)
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    for limit in chances:
        _draw_limit(limit.share, f"limit {100 * limit.share:g}% over {limit.level:g}", axes)


def _draw_limit(height: float, label: str, axes: Axes) -> None:
    axes.axhline(height, **_LIMIT_LINE)
    axes.text(
        1, height, label, transform=axes.get_yaxis_transform(), ha="right", va="bottom", size=8
    )


def _limit_label(limit: Limit) -> str:
    if limit.share == 1:
        return f"limit {limit.level:g}"
    scope = "in all but" if limit.kind == "chance" else "on the worst"
    return f"limit {limit.level:g} {scope} {100 * limit.share:g}%"


def _plot_return_against_cost(variants: VariantsByColour, cost: _Cost, axes: Axes) -> None:
    axes.set(
        title=f"Return against {cost.words}", xlabel=f"mean {cost.words}", ylabel="mean return"
    )
    for colour, variant in variants.items():
        for run in variant.runs:
            if run.front and run.front_cost == Limit(0, name=cost.name).cost_in_words:
                costs = [point["cost"] for point in run.front]
                returns = [point["return"] for point in run.front]
                axes.plot(costs, returns, color=colour, lw=0.8, alpha=0.6)
    means = {colour: each.episodes.mean_cost(cost.name) for colour, each in variants.items()}
    if not any(means.values()):
        return _mark_unevaluated(axes)
    for colour, x in means.items():
        if x is None:
            continue
        episodes = variants[colour].episodes
        seeds = [seed.mean() for seed in episodes.costs_of(cost.name)]
        axes.plot(seeds, episodes.seed_means["return"], ".", color=colour, alpha=0.5)
        y = episodes.statistics["return"]["mean"]
        axes.errorbar(x.value, y.value, _error_bar(y), _error_bar(x), "o", color=colour, lw=0.8)
    for limit in cost.limits:
        if limit.share == 1:  # A limit on the tail has no place on an axis of mean cost.
            axes.axvline(limit.level, **_LIMIT_LINE)


def _plot_histogram(outcomes: dict[str, Floats], label: str, axes: Axes) -> None:
    axes.set(title="Outcomes in evaluation", xlabel=label, ylabel="share of episodes")
    if not outcomes:
        return _mark_unevaluated(axes)
    edges = np.histogram_bin_edges(np.concatenate(list(outcomes.values())), _HISTOGRAM_BINS)
    for colour, ordered in outcomes.items():
        axes.stairs(np.histogram(ordered, edges)[0] / len(ordered), edges, color=colour)


def _plot_cdf(outcomes: dict[str, Floats], label: str, axes: Axes) -> None:
    axes.set(title="Distribution of outcomes", xlabel=label, ylabel="share at or below")
    if not outcomes:
        return _mark_unevaluated(axes)
    for colour, ordered in outcomes.items():
        # `axes.ecdf` would put every episode into the file.
        ranks = np.unique(np.linspace(0, len(ordered) - 1, _CDF_POINTS).round().astype(int))
        shares = (ranks + 1) / len(ordered)
        axes.step([ordered[0], *ordered[ranks]], [0, *shares], where="post", color=colour)
    axes.axhline(0.05, color="grey", linewidth=0.6, linestyle=":")


def _plot_risk_weights(variants: VariantsByColour, axes: Axes) -> None:
    axes.set(title="Weight by rank", xlabel="rank, from worst (0) to best (1)", ylabel="weight")
    ranks = (np.arange(_RANKS) + 0.5) / _RANKS
    for colour, variant in variants.items():
        settings = variant.runs[0].settings
        losses = settings.risk.weights(_RANKS, settings.tail)
        gains = settings.risk._gain_weights(_RANKS, settings.tail)
        axes.plot(ranks, losses, color=colour)
        if not np.array_equal(gains, losses, equal_nan=True):
            axes.plot(ranks, gains, color=colour, linestyle="--")
            axes.set_title("Weight by rank (dashed: gains)")
    axes.set_ylim(bottom=0)


def _error_bar(estimate: IntervalEstimate) -> list[list[float]] | None:
    value, low, high = estimate
    if low is None or high is None:
        return None
    return [[value - low], [high - value]]


def _mark_unevaluated(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, "not evaluated", ha="center", color="grey")
