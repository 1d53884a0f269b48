"""This module defines a certificate: the verdict on one policy's cost, in figures and words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastc3po.migrations import upgrade_certificate
from fastc3po.risk.limits import TOTAL, Limit, value_for
from fastc3po.safety.bounds import Claim

CERTIFIED, ESTIMATED, NOT_CERTIFIED = "certified", "estimated", "not_certified"
NO_WORST_COST = (
    "Without a known worst cost, no number of episodes bounds a mean. For a certificate, give the "
    "most that an episode can cost as --max-cost, or limit a share of episodes with --cost-risk "
    "chance:ALPHA."
)

_VERDICTS = (NOT_CERTIFIED, ESTIMATED, CERTIFIED)  # from the weakest
_TYPES: dict[str, Any] = {"episodes": int, "seed": int, "statement": str, "grounds": str}
_LIMIT_TYPES: dict[str, Any] = {"name": str, "limit": int | float, "risk": str, "holds": bool}
_LIMIT_TYPES |= {"estimate": int | float | None}


class Finding(NamedTuple):
    """Holds what a test found of one limit."""

    claim: Claim
    verdict: str
    obstacle: str | None  # beside the costs being too high or too few
    estimate: float
    bound: float | None
    over_limit: int  # episodes
    highest_cost: float

    def entry(self) -> dict[str, Any]:
        """Return its entry in a summary's `limits`."""
        return {
            "name": self.claim.limit.name,
            "holds": self.verdict == CERTIFIED,
            "bound": self.bound,
            "estimate": self.estimate if math.isfinite(self.estimate) else None,  # for JSON
            "limit": self.claim.limit.level,
            "risk": self.claim.limit.risk,
            "over_limit": self.over_limit,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Holds what `Run.certify` found. It prints as a statement, followed by its grounds."""

    summary: dict[str, Any]  # the object that `fastc3po certify --json` prints

    @property
    def verdict(self) -> str:
        """Return certified, estimated (within the limit, but with no bound) or not_certified."""
        return self.summary["verdict"]

    @property
    def holds(self) -> bool:
        """Tell whether the verdict is `certified`."""
        return self.verdict == CERTIFIED

    @property
    def limits(self) -> tuple[Limit, ...]:
        """Return the limits that were tested."""
        return tuple(Limit(x["limit"], x["risk"], x["name"]) for x in self.summary["limits"])

    @property
    def max_costs(self) -> dict[str, float | None]:
        """Return the worst cost that it assumed for each limit, by name."""
        return {x.name: value_for(x.name, self.summary.get("max_cost")) for x in self.limits}

    @property
    def is_over_limit(self) -> bool:
        """Tell whether its episodes broke a limit, and were not merely too few."""
        estimates = (entry["estimate"] for entry in self.summary["limits"])
        pairs = zip(estimates, self.limits, strict=True)
        return any(estimate is None or estimate > limit.allowed for estimate, limit in pairs)

    def may_replace(self, stored: "Certificate") -> bool:
        """Tell whether it says more than `stored`, which is about the same policy and limit."""
        if self.summary["obstacle"] == "earlier_failure":  # The test can go on only from `stored`.
            return False
        gain = _VERDICTS.index(self.verdict) - _VERDICTS.index(stored.verdict)
        if self.summary["episodes"] < stored.summary["episodes"]:
            return gain > 0 and not stored.is_over_limit
        return gain >= 0 or self.is_over_limit or self.summary["obstacle"] == "max_cost_exceeded"

    def __repr__(self) -> str:
        return f"{self.summary['statement']}\n{self.summary['grounds']}"


def make_certificate(figures: dict[str, Any], findings: Sequence[Finding]) -> Certificate:
    """Make a certificate of each limit's findings, and of the `figures` that they share."""
    verdict = min((each.verdict for each in findings), key=_VERDICTS.index)
    summary = figures | {
        "verdict": verdict,
        "holds": verdict == CERTIFIED,
        "obstacle": next((each.obstacle for each in findings if each.obstacle), None),
        "approximate": not all(each.claim.can_be_bounded for each in findings),
        "max_cost": {each.claim.limit.name: each.claim.max_cost for each in findings},
        "limits": [each.entry() for each in findings],
    }
    sentences = [_statement(each, summary) for each in findings]
    if len(findings) == 1:  # Its figures also stand at the top.
        [only] = findings
        summary |= {key: value for key, value in only.entry().items() if key != "name"}
        summary |= {"max_cost": only.claim.max_cost, "highest_cost": only.highest_cost}
    else:
        sentences.insert(0, _overview(findings, summary))
    if any(each.verdict == ESTIMATED for each in findings):
        sentences[-1] += f" {NO_WORST_COST}"
    words = {"statement": "\n".join(sentences), "grounds": _grounds(findings, summary)}
    return Certificate(summary | words)


def stored_certificate(summary: dict[str, Any]) -> Certificate:
    """Read a `summary` that a run or a model holds. Damage raises KeyError or TypeError."""
    summary = upgrade_certificate(summary)
    if summary["verdict"] not in _VERDICTS or not summary["limits"]:
        raise TypeError(f"{summary['verdict']!r:.40} is no verdict on any limit")
    for table, types in [(summary, _TYPES), *((each, _LIMIT_TYPES) for each in summary["limits"])]:
        for key, kind in types.items():
            if not isinstance(table[key], kind):
                raise TypeError(f"{key} cannot be {table[key]!r:.40}")
    return Certificate(summary)


def _overview(findings: Sequence[Finding], summary: dict[str, Any]) -> str:
    """Say which of several limits are not certified."""
    if failed := [each.claim.limit.name for each in findings if each.verdict != CERTIFIED]:
        return f"Of {len(findings)} limits, these are not certified: {', '.join(failed)}."
    every = "Both" if len(findings) == 2 else f"All {len(findings)}"
    return f"{every} limits are kept, with {100 * summary['confidence']:g}% confidence."


def _statement(finding: Finding, summary: dict[str, Any]) -> str:
    limit = finding.claim.limit
    scale, unit = (100, "%") if limit.kind == "chance" else (1, "")
    on = "" if limit.name == TOTAL else f" on {limit.name}"
    opening = f"The limit of {scale * limit.allowed:g}{unit}{on} is"
    subject = f"this policy's {limit.estimated} on {summary['task']} ({summary['engine']})"
    measured = f"{subject} was {scale * finding.estimate:.4g}{unit}"
    failed = "NOT kept" if finding.estimate > limit.allowed else "not certified"

    if finding.obstacle == "max_cost_exceeded":
        return (
            f"{opening} {failed}: an episode cost {finding.highest_cost:g}, though none was to "
            f"cost over {finding.claim.max_cost:g}. That voids any bound, and {measured}."
        )
    if finding.obstacle == "earlier_failure":
        return (
            f"{opening} {failed}: {measured}, but it has failed this test before, on episodes that "
            "these do not repeat. To go on with that test, certify its run where it was trained."
        )
    if finding.verdict == ESTIMATED:
        return f"{opening} estimated to be met, with no guarantee: {measured}."
    if finding.bound is None:
        return f"{opening} {failed}: {measured}."
    sure = f"with {100 * summary['confidence']:g}% confidence"
    bound = f"{_rounded_up(scale * finding.bound):g}{unit}"
    if finding.verdict == CERTIFIED:
        return f"{opening} kept: {sure}, {subject} is at most {bound}."
    return f"{opening} {failed}: {measured}, and {sure} is only known to be at most {bound}."


def _grounds(findings: Sequence[Finding], summary: dict[str, Any]) -> str:
    actions = "actions sampled from the policy" if summary["sampled"] else "deterministic actions"
    if summary["penalty"] is not None:
        actions += f" at a penalty of {summary['penalty']:.3g}"
    starts = "from seeds that no training, calibration or evaluation used"
    if summary["fixed_layouts"]:
        starts = "with the task's fixed layouts, which training has seen too"
    sentences = [f"That rests on {summary['episodes']:,} episodes of {actions}, {starts}."]
    if bounded := [each.claim for each in findings if each.bound is not None]:
        assumed = "that episodes are independent"
        worst = [
            f"{claim.max_cost:g}" + ("" if claim.limit.name == TOTAL else f" in {claim.limit.name}")
            for claim in bounded
            if claim.limit.kind != "chance"
        ]
        if worst:
            assumed += f", and that none can cost over {' or '.join(worst)}"
        sentences.append(f"The test is sequential, and assumes only {assumed}.")
    level = f"{summary['limit']:g}" if len(findings) == 1 else "a limit"
    sentences.append(
        f"Their mean return was {summary['return']:.2f}, and {summary['over_limit']:,} cost over "
        f"{level}."
    )
    if summary["diverged"]:
        sentences.append(f"{summary['diverged']:,} diverged, and count as the worst case.")
    if summary["dropped_contacts"]:
        sentences.append(
            f"The simulator dropped {summary['dropped_contacts']:,} contacts, with their cost."
        )
    if summary["earlier_step"] is not None:
        sentences.append(
            f"The deployed policy is not the last, but that of step {summary['earlier_step']:,}."
        )
    return " ".join(sentences)


def _rounded_up(value: float) -> float:
    """Round to four figures, so that the sentence stays true."""
    if not value or not math.isfinite(value):
        return value
    unit = 10 ** (math.floor(math.log10(abs(value))) - 3)
    return math.ceil(value / unit) * unit
