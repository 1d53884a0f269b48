"""A statement about one fixed policy's cost, with the confidence that fresh episodes give it."""

import math
from dataclasses import dataclass
from typing import Any

from fastc3po.risk.limits import CONFIDENCE, Limit
from fastc3po.runs.evaluation.play import Player
from fastc3po.runs.evaluation.proving_ground import ProvingGround, Sample, fresh_seed


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What `Run.certify` found. It prints as a sentence, and what that rests on."""

    summary: dict[str, Any]  # the object that `fastc3po certify --json` prints

    @property
    def holds(self) -> bool:
        return self.summary["holds"]

    def __repr__(self) -> str:
        return f"{self.summary['statement']}\n{self.summary['grounds']}"


def certify(
    ground: ProvingGround,
    policy: Player,
    limit: Limit,
    name: str,
    confidence: float = CONFIDENCE,
    share: float = 1.0,
) -> tuple[Certificate, Sample]:
    """`name` is that of the policy as it is delivered, and chooses the layouts.

    One of several attempts takes only its `share` of the chance of being wrong.
    """
    task, seed = ground.task, fresh_seed("certificate", name)
    sample = pilot = ground.sample(policy, ground.episodes, seed)
    if limit.kind != "chance":
        pilot = ground.sample(policy, ground.part(1 / 16), fresh_seed("pilot", name))
    bound = limit.bound(sample.costs, pilot.costs, task.most_cost, 1 - share * (1 - confidence))
    estimate, over = limit.statistic(sample.costs), int((sample.costs > limit.level).sum())
    summary: dict[str, Any] = {
        "holds": bool(limit.is_kept_by(bound)),
        "bound": float(bound),
        "limit": limit.level,
        "risk": limit.risk,
        "confidence": confidence,
        "episodes": ground.episodes,
        "over_limit": over,
        "estimate": over / ground.episodes if limit.kind == "chance" else estimate,
        "approximate": limit.kind != "chance" and task.most_cost is None,
        "return": float(sample.returns.mean()),
        "diverged": sample.diverged,
        "task": task.name,
        "engine": ground.engine,
        "seed": seed,
        "sampled": policy.is_random,
        "penalty": policy.defaults.get("penalty"),
    }
    words = {"statement": _statement(summary, limit), "grounds": _grounds(summary, limit)}
    # JSON has no infinity.
    endless = {k: None for k, x in summary.items() if isinstance(x, float) and not math.isfinite(x)}
    return Certificate(summary | endless | words), sample


def _statement(summary: dict[str, Any], limit: Limit) -> str:
    level, bound, estimate = limit.level, summary["bound"], summary["estimate"]
    sure = f"with {'about ' * summary['approximate']}{100 * summary['confidence']:g}% confidence"
    where = f"on {summary['task']} ({summary['engine']})"
    if limit.kind == "chance":
        subject, allowed = f"share of episodes that cost over {level:g}", f"{100 * limit.share:g}%"
        bound, estimate = f"{_rounded_up(100 * bound):g}%", f"{100 * estimate:.3g}%"
    else:
        subject, allowed = limit.subject, f"{level:g}"
        bound, estimate = f"{_rounded_up(bound):g}", f"{estimate:.4g}"
    if summary["holds"]:
        return (
            f"The limit of {allowed} is kept: {sure}, this policy's {subject} {where} is at most "
            f"{bound}."
        )
    verdict = "not certified" if limit.is_kept_by(summary["estimate"]) else "NOT kept"
    return (
        f"The limit of {allowed} is {verdict}: this policy's {subject} {where} was {estimate}, and "
        f"{sure} is only known to be at most {bound}."
    )


def _grounds(summary: dict[str, Any], limit: Limit) -> str:
    actions = (
        "random actions, as it is delivered" if summary["sampled"] else "deterministic actions"
    )
    actions += "" if summary["penalty"] is None else f" at a penalty of {summary['penalty']:.3g}"
    method = "a betting bound, which assumes only the most that an episode can cost"
    if limit.kind == "chance":
        method = "the one-sided Clopper-Pearson bound"
    elif summary["approximate"]:
        method = "a betting bound. It is approximate, since an episode's cost has no known bound"
    faults = f" {summary['diverged']:,} diverged, and count as the worst case."
    return (
        f"That rests on {summary['episodes']:,} episodes of {actions}, on layouts that no "
        f"training, calibration or evaluation drew, and on {method}. Their mean return "
        f"was {summary['return']:.2f}, and {summary['over_limit']:,} cost over {limit.level:g}."
        f"{faults * bool(summary['diverged'])}"
    )


def _rounded_up(value: float) -> float:
    """To four figures, so that the sentence stays true."""
    if not value or not math.isfinite(value):
        return value
    unit = 10 ** (math.floor(math.log10(abs(value))) - 3)
    return math.ceil(value / unit) * unit
