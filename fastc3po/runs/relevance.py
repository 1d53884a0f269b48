"""Which settings a run would ignore. Giving one is refused, and it is no part of the identity."""

import numpy as np

from fastc3po.config.settings import ALGORITHMS, Settings
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.risk import Neutral

CONTINUOUS_ONLY = ("initial_log_std", "clipped_actions", "fade")

_ONE_STEP = ("clip", "kl_stop")
_NO_GAE = (*_ONE_STEP, "gamma", "lam", "bootstrap")
_BY_LADDER = {
    "tr": (),
    "gae": _ONE_STEP,
    "utg": _NO_GAE,
    "base": (*_NO_GAE, "value_lr", "scale_values", "epochs", "minibatches"),
}


def unused_settings(settings: Settings, discrete: bool = False) -> dict[str, str]:
    """Each with the words that say where it does nothing."""
    of_parts = {name for algo in ALGORITHMS for name in find_algorithm(algo).settings}
    causes = {
        f"under {settings.algo}": of_parts - find_algorithm(settings.algo).settings,
        f"with --ladder {settings.ladder}": _BY_LADDER[settings.ladder],
        f"under the profile {settings.risk}": ["tail"] * (not _has_steep_end(settings))
        + ["estimator"] * isinstance(settings.risk, Neutral),
        "where whole episodes are ranked": ["window"] * (settings.outcome == "episode"),
        "with --anneal false": ["fade"] * (not settings.anneal),
        "without --eval-every": ["eval_episodes"] * (not settings.eval_every),
        "on discrete actions": CONTINUOUS_ONLY * discrete,
    }
    return {name: cause for cause, names in causes.items() for name in names}


def _has_steep_end(settings: Settings) -> bool:
    if str(settings.risk) == "custom":  # a stored run cannot tell
        return True
    return not np.allclose(settings.risk.weights(64, 0.25), settings.risk.weights(64))
