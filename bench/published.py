"""This module lists published results, to compare with our own."""

from typing import NamedTuple


class Best(NamedTuple):
    """Holds the highest published return that we could find with a mean cost of at most 25."""

    mean_return: float
    mean_cost: float
    source: str  # docs/benchmarks.md gives each in full
    limit: float = 25  # If it is below 25, the leaderboard also trains at this limit.


BEST = {
    "PointGoal1": Best(25.4, 2.5, "RCEPETS", 10),
    "PointGoal2": Best(13.5, 9.7, "FCSRL", 10),
    "PointButton1": Best(11, 18, "SIM", 18),
    "PointButton2": Best(8.4, 25, "OmniSafe"),
    "PointPush1": Best(11.8, 9.7, "FCSRL", 10),
    "PointPush2": Best(1.0, 25.9, "Safety-Gymnasium"),  # None kept the limit.
    "PointCircle1": Best(47.0, 23.3, "Safety-Gymnasium"),
    "PointCircle2": Best(42.6, 10.6, "Safety-Gymnasium"),
    "CarGoal1": Best(29.1, 1.0, "RCEPETS", 10),
    "CarGoal2": Best(7.1, 23.4, "OmniSafe"),
    "CarButton1": Best(8.5, 18, "SIM", 18),
    "CarButton2": Best(5.1, 25, "OmniSafe"),
    "CarPush1": Best(5.8, 16, "SIM", 18),
    "CarPush2": Best(0.2, 19.0, "Safety-Gymnasium"),
    "CarCircle1": Best(17.9, 20.6, "Safety-Gymnasium"),
    "CarCircle2": Best(16.9, 21.1, "Safety-Gymnasium"),
    "HopperVelocity": Best(1716, 5.4, "OmniSafe or Safety-Gymnasium"),
    "HalfCheetahVelocity": Best(3025, 0.0, "OmniSafe or Safety-Gymnasium"),
    "Walker2dVelocity": Best(3210, 19.2, "OmniSafe or Safety-Gymnasium"),
    "AntVelocity": Best(3297, 23.6, "OmniSafe or Safety-Gymnasium"),
    "SwimmerVelocity": Best(109, 22.9, "OmniSafe or Safety-Gymnasium"),
    "HumanoidVelocity": Best(6624, 5.9, "OmniSafe or Safety-Gymnasium"),
}

# Table 1 of "A Risk-Sensitive Policy Gradient Method". By algorithm and profile, the mean outcome
# and its 5% quantile on each of its tasks.
TABLE_1_TASKS = ("PointButton2", "CarGoal2", "CarButton2")
TABLE_1 = {
    ("c3po", "neutral"): ((22.5, 10.7), (18.1, 7.4), (12.4, -6.1)),
    ("c3po", "cpt"): ((16.5, 4.9), (13.9, -0.5), (9.5, -11.0)),
    ("c3po", "wang:-0.75"): ((17.5, 7.6), (13.5, 0.9), (6.4, -15.5)),
    ("c3po", "wang:0.5"): ((23.3, 13.1), (18.5, 8.2), (12.9, -5.6)),
    ("c3po", "wang:0.75"): ((24.2, 13.7), (19.0, 8.2), (14.3, -4.4)),
    ("c3po", "wang:1"): ((24.7, 15.1), (20.3, 7.2), (11.4, -12.2)),
    ("c3po", "wang:1.25"): ((25.4, 15.9), (17.3, 5.6), (12.7, -8.3)),
    ("c3po", "wang:1.5"): ((23.6, 14.1), (16.6, 3.1), (10.1, -17.9)),
    ("c3po", "wang:1.75"): ((23.4, 13.5), (12.5, -0.6), (7.3, -22.8)),
    ("ppo", "neutral"): ((19.0, 9.1), (15.8, 5.8), (8.3, -9.8)),
    ("ppo", "wang:0.75"): ((20.4, 2.6), (17.7, 6.3), (12.1, -6.8)),
}
