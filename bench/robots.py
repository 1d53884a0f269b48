"""Train the warehouse robot and a published quadruped by the commands in their task files."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import fastc3po
from bench.report import RESULTS, save
from fastc3po_envs import Locomotion, load_task
from fastc3po_envs.locomotion.mujoco_worlds import MujocoWorlds

Row = dict[str, Any]

_WAREHOUSE = Path(__file__).parents[1] / "examples" / "warehouse.toml"
_WAREHOUSE_LIMITS: Row = {
    "cost_limit": "collision=0,speed=5,effort=40",
    "cost_risk": "collision=chance:0.02",
}
_QUADRUPED_LIMITS = {"cost_limit": "torque=25,contact=0", "cost_risk": "contact=chance:0.05"}
_NO_LIMIT: Row = {"algo": "ppo", "penalty": 0}
_EPISODES = 500
_SETTLING_SECONDS = 1.0  # in which a robot that starts at rest reaches its command


def main(
    quadruped: Path | None = None,
    seed: int = 62,
    runs: Path = Path("runs/robots"),
    out: Path = RESULTS / "robots",
) -> None:
    """Train, certify and measure one robot, and write its result file.

    Args:
        quadruped: examples/go2.toml, copied beside its maker's files. Without it, the warehouse
            robot is trained with its limits and without any.
        seed: one that no default was tuned on.
        runs: the folder for the runs. They are timed, so it must not hold them yet.
        out: the folder for the result files.
    """
    if quadruped:
        run, row = _trained(quadruped, runs / f"quadruped-{seed}", seed, _QUADRUPED_LIMITS)
        save("quadruped", "cpu", [row | tracking_errors(quadruped, fastc3po.load(run))], out)
        return
    rows = []
    for name, settings in (("limited", _WAREHOUSE_LIMITS), ("free", _NO_LIMIT)):
        run, row = _trained(_WAREHOUSE, runs / f"warehouse-{name}-{seed}", seed, settings)
        rows.append({"run": name} | row | goals_and_costs(_WAREHOUSE, fastc3po.load(run)))
    save("warehouse", "cpu", rows, out, ("run", "minutes", "verdict", "goals", "collided"))


def goals_and_costs(task_file: Path, policy: Any, episodes: int = _EPISODES) -> Row:
    """Return an episode's mean goals and costs, and the share of episodes with a collision."""
    task = load_task(task_file)
    goals, costs = np.zeros(episodes), np.zeros((episodes, len(task.cost_sources)))
    for worlds, step, running in _first_episodes(task, policy, episodes):
        goals += worlds.goals_met() * running
        costs += step.costs * running[:, None]
    by_source = dict(zip(task.cost_sources, costs.T, strict=True))
    means = {source: each.mean() for source, each in by_source.items()}
    return {"goals": goals.mean(), "collided": (by_source["cost_collision"] > 0).mean()} | means


def tracking_errors(task_file: Path, policy: Any, episodes: int = _EPISODES) -> Row:
    """Return the mean absolute errors of the forward speed (m/s) and the turning rate (rad/s)."""
    task = load_task(task_file)
    assert isinstance(task, Locomotion)
    channels = task.rules.observer.channel_names
    actual = [channels.index(name) for name in ("linear_velocity:x", "angular_velocity:z")]
    wanted = [channels.index(name) for name in ("command:x", "command:yaw")]
    errors, fell = [], np.zeros(episodes, bool)
    for count, (_, step, running) in enumerate(_first_episodes(task, policy, episodes), 1):
        fell |= step.terminated & running
        if count * task.control_period > _SETTLING_SECONDS:
            obs = step.final_obs[running]
            errors.append(abs(obs[:, actual] - obs[:, wanted]))
    forward, turning = np.concatenate(errors).mean(0)
    return {"forward_error": forward, "turning_error": turning, "fell": fell.mean()}


def _first_episodes(task: Any, policy: Any, count: int) -> Iterator[tuple[Any, Any, np.ndarray]]:
    """Yield the worlds, each step, and which worlds [N] were still in their first episode."""
    worlds, running = MujocoWorlds(task, count), np.ones(count, bool)
    obs = worlds.reset(0)
    while running.any():
        step = worlds.step(policy(obs))
        yield worlds, step, running
        obs, running = step.obs, running & ~(step.terminated | step.truncated)


def _trained(task: Path, folder: Path, seed: int, settings: Row) -> tuple[Path, Row]:
    began = time.perf_counter()
    run = fastc3po.train(task, out=folder, seed=seed, **settings)
    row: Row = {"seed": seed, "minutes": round((time.perf_counter() - began) / 60, 1)}
    if run.certificate:
        summary = run.certificate.summary
        row |= {key: summary[key] for key in ("verdict", "return", "episodes")}
        for limit in summary["limits"]:
            row |= {f"{key}.{limit['name']}": limit[key] for key in ("estimate", "bound")}
    return folder, row


if __name__ == "__main__":
    tyro.cli(main)
