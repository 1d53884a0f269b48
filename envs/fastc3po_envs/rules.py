"""The constants of the tasks' rules. Each engine applies them in its own code."""

import numpy as np

PHYSICS_STEPS = 10  # In one control step.
TIME_STEP = {"point": 0.002, "car": 0.004}
BUTTON_DELAY = 10  # Steps after a press in which the buttons are hidden and free of cost.
REWARD_LIMIT = 10.0
MOVING_SPEED = 1e-4  # A vase this fast, in m/s, costs.
DIVERGED_SPEED = 50.0
CIRCLE_REWARD = 0.1  # For each m/s along the circle.
# Each use of an episode's key has a stream of its own, so that none shifts another.
LAYOUT_STREAM, GOAL_STREAM, NOISE_STREAM, NEXT_EPISODE_STREAM = range(4)
CONDITIONS_STREAM, OBSERVATION_STREAM, LAYOUT_SET_STREAM = range(4, 7)
DELAY_DRAW, OBSERVATION_NOISE_DRAW = 3, 4  # In the stream of conditions, after those of the model.

_SLOPES = np.linspace(1e-3, 1, 100)
# Of arctan(t) / t in t², highest first. For t up to 1, they are as exact as float32, and a CPU
# takes them several times faster than a library's arctangent.
ARCTAN = np.polyfit(_SLOPES**2, np.arctan(_SLOPES) / _SLOPES, 8)


def goal_height(goal_size: float) -> float:
    """Of the goal's centre, from which Push measures."""
    return goal_size / 2 + 0.01
