"""This module holds the one table of defaults that depend on the task or the algorithm.

A run has *tags*, which come from its task, its algorithm and what the user gave. A row of `PRESETS`
applies to a run that has all of the row's tags, and a later row overrides an earlier one.
The tags come from `tags` in `worlds/` and `learning/algorithm.py`, and from `resolve/defaults.py`.
`fastc3po train TASK --print-config` shows which row each value came from.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any

# Two smaller passes learn more from a batch than the usual one, and take twice as long.
TWO_EPOCHS: dict[str, Any] = {"epochs": 2, "policy_lr": 0.004, "value_lr": 0.004}


def _robot_noise(task: Any) -> float:
    """Return a robot's exploration noise, which is lower with many motors, as theirs adds up."""
    return 0.35 * min(max(math.sqrt(3 / task.spaces.action_size), 0.5), 1)


def _robot_lr(task: Any, scale: float) -> float:
    """Return a robot's learning rate. Muon moves a network by the length of its observation."""
    return round(scale / math.sqrt(max(task.spaces.observation_size, 10)), 5)


# A value may be a function of the `TrainingTask`.
PRESETS: dict[tuple[str, ...], dict[str, Any]] = {
    # Thousands of whole episodes would make a run a handful of updates.
    ("whole episodes",): {"worlds": 32},
    # A fast multiplier unsettles this policy, and the final search for a penalty corrects any lag.
    ("ppo-front",): {
        "initial_multiplier": 0.6,
        "multiplier_lr": 0.02,
        "multiplier_gain": 0.3,
        "checks": 5,
    },
    # Point and Car. On Car and on Push the simulator takes most of the time, so epochs are cheap.
    ("push",): TWO_EPOCHS | {"action_repeat": 5},
    # It drives along a boundary, where a few millimetres decide the cost.
    # Wide noise would slow it, so that without noise it would overshoot.
    ("circle",): TWO_EPOCHS
    | {"action_repeat": 5, "peak_noise": 0.6, "final_noise": 0.2, "fade": 0.6},
    # Below some penalty it pays to leave the boundary for good, and no gradient leads back.
    ("point", "circle", "ppo-front"): {"multiplier_lr": 0.008},
    # Among many gremlins and buttons, only the nearest matter.
    ("point", "button"): {"lidar_power": 6},
    # Car's steps are twice as long as Point's, so action repeat changes more.
    ("car",): TWO_EPOCHS | {"action_repeat": 5, "closed_loop": 0.5},
    # A tight limit, such as one of 0 or 1, leaves too little cost to learn from.
    ("tight limit",): {"safety_margin": 0.15},
    ("tight limit", "navigation"): TWO_EPOCHS | {"lidar_power": 6, "final_noise": 0.5},
    ("tight limit", "point"): {"closed_loop": 0.3},
    # Until a policy is skilled, no penalty keeps such a limit. A fast multiplier would wind up.
    ("tight limit", "navigation", "ppo-front"): {
        "initial_multiplier": 1.1,
        "multiplier_lr": 0.006,
        "multiplier_gain": 0.1,
        "front_width": 2.5,
        "checks": 10,
    },
    # Selection scales all penalties together, so only training can find their proportions.
    ("tight limit", "navigation", "ppo-front", "several limits"): {"multiplier_lr": 0.016},
    # Car needs finer steering there than Point.
    ("car", "circle"): {
        "action_repeat": 3,
        "window": 30,
        "closed_loop": 1.0,
        "initial_drive": 0.0,
        "epochs": 3,
        "final_noise": 0.25,
        "gamma": 0.985,
        "lam": 0.95,
        "checks": 10,
    },
    # Locomotion: the Velocity tasks, and a user's robot. A step is expensive, so a run takes few,
    # and learns more from each.
    ("locomotion",): {
        "steps": lambda task: max(1_400_000, 200_000 * task.spaces.action_size),
        "worlds": 64,
        "window": 64,
        "action_repeat": 1,  # A robot must keep its balance.
        "hidden": (128, 128),
        "epochs": 4,
        "minibatches": 4,
        "policy_lr": lambda task: _robot_lr(task, 0.006),
        "value_lr": 0.003,
        "precision": "float32",
        "lidar_power": 1,
        "initial_drive": 0.0,
        "scale_values": True,  # Returns reach thousands.
        # Noise topples a robot, and takes it over its limit.
        "initial_log_std": lambda task: round(math.log(_robot_noise(task)), 2),
        "peak_noise": lambda task: round(_robot_noise(task), 3),
        "final_noise": 0.035,
        "fade": 0.65,
        "gamma": 0.998,  # Swimmer's stroke pays only after a second or more.
        "lam": 0.97,
        # Beyond its limit a robot pays no more for speed, and so finds no way back.
        "initial_multiplier": 2.0,
        "multiplier_lr": 0.05,  # The penalty must fall in time, or the robot stays far too slow.
    },
    # One step's noise hardly moves such a robot, so it lasts for two. The policy still acts at
    # every step. That leaves half as many samples, and time for more epochs on them.
    ("fast control",): {
        "action_repeat": 2,
        "closed_loop": 1.0,
        "epochs": 6,
        "policy_lr": lambda task: _robot_lr(task, 0.008),
        "final_noise": 0.04,
    },
    # Over a longer horizon, standing still pays too well beside a step that may end in a fall.
    ("locomotion", "can fall"): {
        # Values look ahead for a second or more, and advantages for about 0.4 s.
        "gamma": lambda task: max(round(math.exp(-task.control_period / 1.15), 3), 0.99),
        "lam": lambda task: min(round(math.exp(-task.control_period / 0.4), 2), 0.97),
    },
    # A humanoid can delay its fall by leaning stiffly. It needs wider noise and longer policy steps
    # to find, before its noise is annealed, that a step saves it.
    ("can fall", "many motors"): {
        "steps": lambda task: 175_000 * task.spaces.action_size,
        "initial_log_std": -1.27,
        "peak_noise": 0.28,
        "fade": 0.55,
        "policy_lr": lambda task: _robot_lr(task, 0.01),
        "value_lr": lambda task: _robot_lr(task, 0.014),
        "kl_stop": 0.06,
        "lam": 0.93,
    },
    # A robot that is learning to walk breaks its speed limit as it falls forwards. A high penalty
    # would then teach it a slow gait. A low one is safe only if the cost grows with speed.
    ("can fall", "ppo-front"): {
        "initial_multiplier": 0.25,
        "multiplier_lr": 0.012,
        "overspeed_cost": 2.0,
    },
    ("follows commands",): {
        "worlds": 128,
        "window": 32,
        "initial_log_std": -1.55,
        "peak_noise": 0.21,
        "policy_lr": lambda task: _robot_lr(task, 0.008),
        "gamma": 0.98,
        "lam": 0.9,
    },
    # The tracking reward varies little, so a high penalty on a rare cost would drown it.
    ("follows commands", "tight limit", "ppo-front"): {
        "initial_multiplier": 0.15,
        "multiplier_lr": 0.008,
    },
    # A wheeled robot is cheap to simulate, and needs many steps to learn to avoid obstacles.
    ("drives to goals",): {
        "steps": 6_000_000,
        "worlds": 512,
        "window": 16,
        "epochs": 3,
        "minibatches": 8,
        "policy_lr": 0.002,
        "fade": 0.8,
        "gamma": 0.97,
        "lam": 0.8,
    },
    ("proximity",): {"lidar_power": 3},
    ("drives to goals", "tight limit"): {"safety_margin": 0.5},
    # Until the policy is skilled, no penalty keeps such a limit. A faster multiplier would wind up.
    ("drives to goals", "tight limit", "ppo-front"): {
        "initial_multiplier": 0.5,
        "multiplier_lr": 0.012,
    },
    # Gymnasium environments, and a user's own simulator.
    ("external",): {
        "steps": 300_000,
        "worlds": 8,
        "window": 256,
        "outcome": "episode",
        "action_repeat": 1,
        "activation": "tanh",
        "lidar_power": 1,
        "initial_drive": 0.0,
        "precision": "float32",
        "scale_values": True,
        "peak_noise": 0.0,
        "fade": 0.0,
        "optimiser": "adam",
        "policy_lr": 0.001,
        "value_lr": 0.001,
        "epochs": 10,
        "gamma": 0.99,
        "lam": 0.95,
    },
    # CVaR ignores good outcomes, so it flees its own noise to an action's bound. There the clipped
    # samples tie, and nothing leads back. So its mean is kept off the bound, and its noise narrows.
    ("external", "cvar"): {
        "clip_penalty": 0.06,
        "peak_noise": 0.6,
        "fade": 0.9,
        "final_noise": 0.06,
    },
    # A user's reward may charge for actions, and under wide noise an action's bound is then best.
    ("own reward",): {"peak_noise": 0.0},
    ("wrapper changes reward",): {"peak_noise": 0.0},
    ("asymmetric",): {"mirror": False},
    # A policy keeps the habits that it learnt in a warm-up, so only a hard search is worth one.
    ("hard exploration",): {"ease_in": 0.7},
    ("constrained",): {"penalty": 0.0, "ease_in": 0.0},
    # Selection plays the policy as it is deployed, so those habits cannot break the limit.
    ("hard exploration", "ppo-front"): {"ease_in": 0.7},
    # A parent's care would be unlearnt.
    ("fine-tuning",): {"ease_in": 0.0},
    # It kept a limit on the tail. Full-sized steps would undo its care for rare costs, and the
    # multiplier would then rise until the robot hardly moves.
    ("careful parent",): {"policy_lr": 0.001, "value_lr": 0.002},
    # These steps predict their cost or their KL divergence, which a scheduled noise would overrule.
    ("planned step",): {"peak_noise": 0.0},
    ("trust region",): {"peak_noise": 0.0, "precision": "float32"},
    ("off-policy",): {
        "steps": 2_000_000,
        "worlds": 128,
        "window": 32,
        "outcome": "window",
        "action_repeat": 1,
        "precision": "float32",
        "policy_lr": 0.001,
        "value_lr": 0.001,
        "gamma": 0.99,
    },
    ("off-policy", "external"): {
        "steps": 100_000,
        "worlds": 8,
        "activation": "silu",
        "optimiser": "muon",
        "batch_size": 256,
        "reuse": 32.0,
        "n_step": 3,
    },
}

# `--preset paper` overrides all of the above.
PAPER: dict[str, Any] = {
    "estimator": "paper",
    "ease_in": 0.0,
    "checks": 0,
    "safety_margin": 0.0,
    "overspeed_cost": 0.0,
    "limit_rule": "paper",
    "multiplier_lr": 0.05,
    "multiplier_gain": 0.0,
    "worlds": 30,
    "window": 32,
    "outcome": "episode",
    "action_repeat": 1,
    "least_batch": 0,
    "hidden": (256, 256),
    "activation": "tanh",
    "mirror": False,
    # On standardised inputs, 80 steps make the critic memorise the batch that it then judges.
    "normalise_observations": False,
    "lidar_power": 1,
    "initial_drive": 0.0,
    "precision": "float32",
    "scale_values": False,
    "peak_noise": 0.0,
    "clipped_actions": True,
    "bound_penalty": 0.0,
    "clip_penalty": 0.0,
    "optimiser": "adam",
    "policy_lr": 3e-4,
    "value_lr": 1e-3,
    "anneal": False,
    "epochs": 80,
    "minibatches": 1,
    "kl_stop": 0.012,
    "max_grad_norm": 1e9,
    "gamma": 0.99,
    "lam": 0.97,
    "bootstrap": False,
}


def presets_for(tags: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the values of each row that applies to a run with these `tags`."""
    for needed, values in PRESETS.items():
        if all(tag in tags for tag in needed):
            yield " + ".join(needed), values


def settings_changed_by(*tags: str) -> list[str]:
    """List the settings whose default some row changes that needs any of `tags`."""
    rows = (values for needed, values in PRESETS.items() if set(needed) & set(tags))
    return list(dict.fromkeys(name for values in rows for name in values))
