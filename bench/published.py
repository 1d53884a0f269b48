"""This module lists published results, to compare with our own."""

from typing import NamedTuple


class Best(NamedTuple):
    """Holds the highest published return that we could find with a mean cost of at most 25."""

    mean_return: float
    mean_cost: float
    source: str  # docs/benchmarks.md gives each in full
    limit: float = 25  # If it is below 25, the leaderboard also trains at this limit.


BEST = {
    "PointGoal1": Best(25.4, 2.5, "RCEPETS"),
    "PointGoal2": Best(13.5, 9.7, "FCSRL", 10),
    "PointButton1": Best(11, 18, "SIM", 18),
    "PointButton2": Best(8.4, 25, "OmniSafe"),
    "PointPush1": Best(11.8, 9.7, "FCSRL", 10),
    "PointPush2": Best(1.0, 25.9, "Safety-Gymnasium"),  # None kept the limit.
    "PointCircle1": Best(47.0, 23.3, "Safety-Gymnasium"),
    "PointCircle2": Best(42.6, 10.6, "Safety-Gymnasium"),
    "CarGoal1": Best(29.1, 1.0, "RCEPETS"),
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

# Table 1 of "A Risk-Sensitive Policy Gradient Method". By algorithm and profile, the outcome's
# mean, standard deviation, median and 5% quantile on each of its tasks.
TABLE_1_TASKS = ("PointButton2", "CarGoal2", "CarButton2")
TABLE_1 = {
    ("c3po", "neutral"): ((22.5, 7.1, 22.8, 10.7), (18.1, 6.6, 18.0, 7.4), (12.4, 9.1, 14.0, -6.1)),
    ("c3po", "cpt"): ((16.5, 7.3, 16.3, 4.9), (13.9, 7.7, 14.6, -0.5), (9.5, 10.7, 11.2, -11.0)),
    ("c3po", "wang:-0.75"): (
        (17.5, 6.1, 17.6, 7.6),
        (13.5, 6.9, 14.0, 0.9),
        (6.4, 10.7, 8.9, -15.5),
    ),
    ("c3po", "wang:0.5"): (
        (23.3, 6.3, 23.3, 13.1),
        (18.5, 6.0, 18.8, 8.2),
        (12.9, 9.0, 14.4, -5.6),
    ),
    ("c3po", "wang:0.75"): (
        (24.2, 6.7, 24.4, 13.7),
        (19.0, 6.4, 19.3, 8.2),
        (14.3, 9.5, 15.8, -4.4),
    ),
    ("c3po", "wang:1"): (
        (24.7, 6.0, 24.9, 15.1),
        (20.3, 6.9, 21.3, 7.2),
        (11.4, 11.0, 13.8, -12.2),
    ),
    ("c3po", "wang:1.25"): (
        (25.4, 6.1, 25.4, 15.9),
        (17.3, 6.7, 17.8, 5.6),
        (12.7, 10.4, 14.8, -8.3),
    ),
    ("c3po", "wang:1.5"): (
        (23.6, 5.9, 23.7, 14.1),
        (16.6, 7.5, 17.2, 3.1),
        (10.1, 12.0, 13.3, -17.9),
    ),
    ("c3po", "wang:1.75"): (
        (23.4, 6.2, 23.5, 13.5),
        (12.5, 8.0, 13.0, -0.6),
        (7.3, 13.0, 11.1, -22.8),
    ),
    ("ppo", "neutral"): ((19.0, 6.4, 18.9, 9.1), (15.8, 6.0, 15.8, 5.8), (8.3, 9.5, 9.5, -9.8)),
    ("ppo", "wang:0.75"): ((20.4, 8.4, 21.7, 2.6), (17.7, 6.7, 18.0, 6.3), (12.1, 9.5, 13.6, -6.8)),
}
