"""Return against cost over a policy's range of penalties, and the penalty that keeps a limit."""

import csv
import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastc3po.errors import InputError
from fastc3po.learning.wrappers.penalty_range import PenaltyRange
from fastc3po.models.policy import Policy
from fastc3po.risk.limits import Limit
from fastc3po.risk.profile import Floats
from fastc3po.runs.evaluation.proving_ground import ProvingGround, Sample, acting, fresh_seed
from fastc3po.runs.store.delivery import Delivery

_POINTS, _FINE_POINTS = 9, 129
_ATTEMPTS, _MOST_ATTEMPTS = 4, 7
_SURVEY_SHARE = 1 / 32  # of a certificate's episodes
_LEAST_GAIN_BY_CHANCE = 0.02  # of the return
_NEAR_ENOUGH = 0.94  # of the limit. Nearer than that, the return could hardly rise.
_COLUMNS = ("penalty", "return", "cost", "cost_cvar10", "share_over_limit")


@dataclass(frozen=True, eq=False, repr=False)
class Front:
    """What `Run.front` found. It prints as a table."""

    summary: dict[str, Any]  # the object that `fastc3po front --json` prints

    def __repr__(self) -> str:
        summary = self.summary
        lines = [
            f"{summary['task']} on {summary['engine']}: the same {summary['episodes']:,} layouts "
            "at each penalty",
            f"{'penalty':>10}{'return':>10}{'cost':>10}{'costliest tenth':>17}"
            + f"over {summary['limit']:g}".rjust(12),
        ]
        for point in summary["points"]:
            penalty, gain, cost, tail, over = map(point.get, _COLUMNS)
            lines.append(f"{penalty:10.3g}{gain:10.2f}{cost:10.4g}{tail:17.4g}{over:12.1%}")
        return "\n".join(lines)

    def as_csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS)
        writer.writeheader()
        writer.writerows(self.summary["points"])
        return text.getvalue()


class Calibration(NamedTuple):
    """What `Run.calibrate` found, from episodes at that penalty."""

    penalty: float
    mean_return: float
    cost: float  # what the limit binds
    least_limit: float  # that a certificate would bear out

    def __str__(self) -> str:
        return (
            f"At a penalty of {self.penalty:.3g}, the return is {self.mean_return:.2f}, and what "
            f"the limit binds is {self.cost:.4g}."
        )


def range_of(policy: Policy) -> tuple[float, float] | None:
    ranges = [each.ends.tolist() for each in policy.wrappers if isinstance(each, PenaltyRange)]
    return (ranges[0][0], ranges[0][1]) if ranges else None


def middle_of(policy: Policy) -> dict[str, float]:
    """Its inputs, for want of a calibration."""
    return {"penalty": (ends[0] * ends[1]) ** 0.5} if (ends := range_of(policy)) else {}


def require_range(policy: Policy, path: object) -> tuple[float, float]:
    if ends := range_of(policy):
        return ends
    raise InputError(
        f"The policy of {path} takes no penalty. Train with --penalty-range, or with --cost-limit "
        "and no --algo."
    )


def survey(
    ground: ProvingGround, policy: Policy, episodes: int, name: str, is_random: bool = False
) -> dict[float, Sample]:
    """By penalty, on the same layouts for each. `name` is the policy's."""
    samples = {}
    for penalty in np.geomspace(*require_range(policy, name), _POINTS).tolist():
        with acting(policy, is_random, penalty=penalty):
            samples[penalty] = ground.sample(policy, episodes, fresh_seed("choice", name))
    return samples


def front_of(samples: dict[float, Sample], ground: ProvingGround, level: float) -> Front:
    def figures(penalty: float, returns: Floats, costs: Floats) -> list[float]:
        tail, over = Limit(level, "cvar:0.1").statistic(costs), np.mean(costs > level)
        return [penalty, *map(float, (returns.mean(), costs.mean(), tail, over))]

    points = [dict(zip(_COLUMNS, figures(key, *x[:2]), strict=True)) for key, x in samples.items()]
    episodes = len(next(iter(samples.values())).costs)
    facts = {"task": ground.task.name, "engine": ground.engine, "episodes": episodes}
    return Front(facts | {"limit": level, "points": points})


def calibrated(
    ground: ProvingGround, policy: Policy, delivery: Delivery, name: str
) -> tuple[Delivery, Calibration, Front]:
    """`delivery`, at the penalty for its limit. Discrete actions may have to be random ones."""
    limit, found = delivery.limit, []
    for is_random in (False, True)[: 1 + bool(ground.task.spaces.choices)]:
        samples = survey(ground, policy, ground.part(_SURVEY_SHARE), name, is_random)
        found.append((_calibrate(ground, policy, limit, samples, name, is_random), samples))

    def merit(index: int) -> tuple[float, float]:
        each = found[index][0]
        handicap = _LEAST_GAIN_BY_CHANCE * abs(each.mean_return) * index
        return -max(each.least_limit - limit.level, 0), each.mean_return - handicap

    calibration, samples = found[best := max(range(len(found)), key=merit)]
    delivery = delivery._replace(penalty=calibration.penalty, is_random=bool(best))
    return delivery, calibration, front_of(samples, ground, limit.level)


def _calibrate(
    ground: ProvingGround,
    policy: Policy,
    limit: Limit,
    samples: dict[float, Sample],
    name: str,
    is_random: bool,
) -> Calibration:
    """The penalty of the highest return that keeps `limit`, or else the nearest to keeping it.

    The survey's `samples` draw a rough curve, which need not fall steadily. Each larger sample then
    bends that curve to itself, and only a penalty that has had one is chosen.
    """
    places = np.log([*samples])
    grid = np.linspace(places[0], places[-1], _FINE_POINTS)
    tiny = 1e-3 * (limit.level or 1)

    def height(sample: Sample) -> float:
        return float(np.log(np.clip(ground.least_level(sample, limit), tiny, 1e300)))

    gains = np.interp(grid, places, _smoothed([each.returns.mean() for each in samples.values()]))
    rough = np.interp(grid, places, _smoothed([height(each) for each in samples.values()]))
    tried: dict[int, Calibration] = {}
    bends: dict[int, float] = {}
    for attempt in range(_MOST_ATTEMPTS):
        safe = [index for index, each in tried.items() if each.least_limit <= limit.level]
        # The dearest penalty is a last resort, so the search goes on while no other is safe.
        if attempt >= _ATTEMPTS and safe != [len(grid) - 1]:
            break
        known = sorted(bends)
        heights = rough + (
            np.interp(range(len(grid)), known, [bends[x] for x in known]) if known else 0
        )
        # Each miss aims a little lower, so that the attempts end on the safe side.
        misses = len(tried) - len(safe)
        fits = heights <= np.log(max(limit.level, tiny)) - 0.02 * (1 + 2 * misses)
        index = int(np.where(fits, gains, -np.inf).argmax() if fits.any() else heights.argmin())
        if tried and misses == len(tried) and (index in tried or attempt == _ATTEMPTS - 1):
            index = len(grid) - 1  # A noisy curve must not hide the dearest penalty.
        elif attempt > _ATTEMPTS:  # The curve has misled too often, so halve what is left.
            index = sum(known[-2:]) // 2
        if index in tried:
            break
        with acting(policy, is_random, penalty=(penalty := float(np.exp(grid[index])))):
            seed = fresh_seed("choice", name, attempt)
            sample = ground.sample(policy, ground.part(1 / 2), seed)
        least, cost = ground.least_level(sample, limit), limit.statistic(sample.costs)
        tried[index] = Calibration(penalty, float(sample.returns.mean()), cost, least)
        bends[index] = height(sample) - rough[index]
        is_at_best = gains[index] >= gains.max() - 0.01 * abs(gains.max())
        if least <= limit.level and (least >= _NEAR_ENOUGH * limit.level or is_at_best):
            break
    kept = [each for each in tried.values() if each.least_limit <= limit.level]
    if kept:
        return max(kept, key=lambda each: each.mean_return)
    return min(tried.values(), key=lambda each: each.least_limit)


def _smoothed(values: Any) -> Floats:
    """Each inner one with its neighbours."""
    values = np.array(values)
    values[1:-1] = np.convolve(values, [0.25, 0.5, 0.25], "valid")
    return values
