"""This module finds the settings that a run would ignore.

Giving one is refused, and it is no part of the run's identity.
"""

from collections.abc import Collection

import numpy as np

from fastc3po.config.settings import ALGORITHMS, DEFAULT_CONSTRAINED_ALGORITHM, Settings
from fastc3po.learning.algorithm import GAUSSIAN_SETTINGS
from fastc3po.learning.algorithms import find_algorithm, own_setting_names
from fastc3po.risk import Custom, Neutral
from fastc3po.risk.custom import Unstored

CONTINUOUS_ONLY = (*GAUSSIAN_SETTINGS, "bound_penalty", "clip_penalty")

_ADAPTIVE_RANGE = ("initial_multiplier", "multiplier_lr", "multiplier_gain", "front_width")
_ONE_STEP = ("clip", "kl_stop")
_NO_GAE = (*_ONE_STEP, "gamma", "lam", "bootstrap")
_BY_LADDER = {
    "tr": (),
    "gae": _ONE_STEP,
    "utg": _NO_GAE,
    "base": (*_NO_GAE, "value_lr", "scale_values", "epochs", "minibatches"),
}


def unused_settings(
    settings: Settings, discrete: bool = False, unread: Collection[str] | None = None
) -> dict[str, str]:
    """Map each setting that would do nothing to the words that say why.

    `unread` lists those that the algorithm does not read, for when its code is not imported.
    """
    if unread is None:
        algorithm = find_algorithm(settings.algo)
        of_parts = own_setting_names().union(*(find_algorithm(x).setting_names for x in ALGORITHMS))
        unread = (of_parts - algorithm.setting_names) | algorithm.ignores
    has_range = "penalty_range" not in unread and bool(
        settings.penalty_range or settings.algo == DEFAULT_CONSTRAINED_ALGORITHM
    )
    is_neutral = isinstance(settings.risk, Neutral)
    # Each rule has a condition, the settings that are unused under it, and its words.
    rules: list[tuple[bool, Collection[str], str]] = [
        (True, _BY_LADDER[settings.ladder], f"with --ladder {settings.ladder}"),
        (not _has_steep_end(settings), ["tail"], f"under the profile {settings.risk}"),
        (is_neutral, ["estimator"], f"under the profile {settings.risk}"),
        (settings.outcome == "episode", ["window"], "where whole episodes are ranked"),
        (settings.action_repeat == 1, ["closed_loop"], "with --action-repeat 1"),
        (
            not settings.may_join_episodes,
            ["least_batch"],
            "except on whole episodes of an external task, with the default estimator and ladder",
        ),
        (
            not settings.anneal,
            ["fade", "peak_noise", "final_noise", "ease_in"],
            "with --anneal false",
        ),
        (not settings.peak_noise, ["final_noise"], "where the noise is learnt"),
        (
            is_neutral and not settings.penalty and not has_range,
            ["ease_in"],
            "with no penalty and a neutral profile",
        ),
        (has_range, ["penalty"], "with a range of penalties"),
        (has_range and bool(settings.penalty_range), _ADAPTIVE_RANGE, "with --penalty-range"),
        (not settings.eval_every, ["eval_episodes"], "without --eval-every"),
        (bool(settings.init), ["initial_drive"], "with --init"),
        (settings.is_external, ["initial_drive"], "on an external environment"),
        (discrete, CONTINUOUS_ONLY, "on discrete actions"),
        (True, unread, f"under {settings.algo}"),
    ]
    return {name: words for holds, names, words in rules if holds for name in names}


def _has_steep_end(settings: Settings) -> bool:
    """Tell whether the risk profile's weights are steep enough at an end for `tail` to matter."""
    if isinstance(settings.risk, Custom | Unstored):  # a stored run cannot tell
        return True
    return not np.allclose(settings.risk.weights(64, 0.25), settings.risk.weights(64))
