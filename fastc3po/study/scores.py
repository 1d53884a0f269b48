"""The evaluation that a run folder keeps, so that reports and replays need not repeat it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastc3po.runs.files import write_atomically
from fastc3po.runs.stored import Run

FILE = "evaluation.json"
DEFAULT_EPISODES = 1000


@dataclass(frozen=True, eq=False)
class Scores:
    """Episodes 0 to E - 1 of evaluation seed 0, with deterministic actions."""

    step: int
    returns: NDArray[np.float64]  # [E]
    costs: NDArray[np.float64]  # [E]
    diverged: int
    dropped_contacts: int

    def outcomes(self, penalty: float) -> NDArray[np.float64]:
        return self.returns - penalty * self.costs


def score(run: Run, episodes: int, device: str = "auto", *, keep: bool = True) -> Scores:
    """Evaluate `run`. With `keep`, the result goes into its folder."""
    evaluation = run.evaluate(episodes, device=device)
    columns = {name: column.tolist() for name, column in evaluation.episodes.items()}
    content = {"summary": evaluation.summary, "episodes": columns}
    if keep:
        write_atomically(run.path / FILE, json.dumps(content).encode())
    return _from_json(content)


def read_scores(folder: Path, step: int) -> Scores | None:
    """The kept evaluation, unless it is missing, damaged or of another step's policy."""
    try:
        scores = _from_json(json.loads((folder / FILE).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return scores if scores.step == step else None


def _from_json(content: dict[str, Any]) -> Scores:
    summary, columns = content["summary"], content["episodes"]
    returns, costs = both = np.array([columns["return"], columns["cost"]], dtype=np.float64)
    if both.ndim != 2 or not both.size or not np.isfinite(both).all():
        raise ValueError("An evaluation needs episodes with finite sums.")
    faults = int(summary["diverged"]), int(summary["dropped_contacts"])
    return Scores(int(summary["step"]), returns, costs, *faults)
