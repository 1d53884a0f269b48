"""An algorithm is a choice of parts."""

from typing import Literal, NamedTuple

from fastc3po.risk import Neutral, Profile, Wang


class Algorithm(NamedTuple):
    # Clip the log-probability (equation 14), clip the ratio (PPO), or bound the KL (TRPO).
    step: Literal["log_clip", "ratio_clip", "trust_region"]
    # Keep cost under its limit by a Lagrange multiplier, or inside each trust-region step (CPO).
    constraint: Literal["multiplier", "step"] | None
    default_risk: Profile


ALGORITHMS = {
    "c3po": Algorithm("log_clip", None, Wang(0.75)),
    "ppo": Algorithm("ratio_clip", None, Neutral()),
    "trpo": Algorithm("trust_region", None, Neutral()),
    "c3po-lag": Algorithm("log_clip", "multiplier", Wang(0.75)),
    "ppo-lag": Algorithm("ratio_clip", "multiplier", Neutral()),
    "trpo-lag": Algorithm("trust_region", "multiplier", Neutral()),
    "cpo": Algorithm("trust_region", "step", Neutral()),
}
