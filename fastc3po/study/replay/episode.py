"""`fastc3po replay`: choose an evaluation episode, play it again, and draw it."""

import os
from pathlib import Path

import numpy as np

from fastc3po.devices import resolve_device
from fastc3po.errors import InputError
from fastc3po.runs.evaluation import batch_size
from fastc3po.runs.files import write_atomically
from fastc3po.runs.outputs import ANIMATION, require_output
from fastc3po.runs.scores import DEFAULT_EPISODES
from fastc3po.runs.stored import Run
from fastc3po.study.replay.animation import animate
from fastc3po.study.statistics import Floats
from fastc3po.study.text import counted
from fastc3po_envs import Task


def replay(path: Path, which: str, out: Path, episodes: int | None, device_name: str) -> str:
    """Write the GIF `out` of the worst, median or best episode. Returns what it shows."""
    if out.suffix.lower() != ".gif":
        raise InputError(f"A replay is a GIF: end --out in .gif, not {out.name!r}.")
    require_output(out, ANIMATION)
    run = Run(path)
    task, settings = run._config.complete_task(), run._settings
    if not isinstance(task, Task):
        raise InputError(f"Replay draws only fastc3po's own tasks, and {task.name} is not one.")
    device = resolve_device(device_name)
    policy, _ = run._read_policy()

    scores = run._read_scores()
    # The worst episode under older physics need not be bad under today's.
    if scores is None or episodes not in (None, len(scores.returns)) or run._physics_changed:
        # A quick look at a few episodes must not replace the evaluation that reports rest on.
        keep = scores is None and episodes is None and os.access(run.path, os.W_OK)
        count = episodes or (len(scores.returns) if scores else DEFAULT_EPISODES)
        scores = run._score(count, device_name, keep=keep)
    outcomes = scores.outcomes(settings.penalty)
    episode = choose(outcomes, which)

    from fastc3po.study.replay.trace import record

    count = batch_size(task, len(outcomes), settings.worlds, device)
    trace = record(policy, task, settings.engine, episode, count, device)
    title = f"{which.title()} of {counted(len(outcomes), 'episode')}, {task.name}"
    write_atomically(out, animate(trace, task, title, settings.penalty))

    reward, cost = trace.rewards.sum(), trace.costs.sum()
    outcome = reward - settings.penalty * cost
    shown = (
        f"Wrote {out}: episode {episode}, the {which} of {len(outcomes):,}, with return "
        f"{reward:.2f}, cost {cost:g} and outcome {outcome:.2f}."
    )
    if abs(outcome - outcomes[episode]) < 0.005:
        return shown
    return (
        f"{shown}\nIn evaluation its outcome was {outcomes[episode]:.2f}. The layout is the same, "
        "but the path is not: a GPU, another machine or another version rounds differently."
    )


def choose(outcomes: Floats, which: str) -> int:
    """The index in `outcomes` [E]. Of two middle episodes, the median is the worse."""
    ranks = {"worst": 0, "median": (len(outcomes) - 1) // 2, "best": -1}
    return int(np.argsort(outcomes, kind="stable")[ranks[which]])
