"""From sweep files to their finished runs, task by task."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.report import RESULTS
from fastc3po.study.records import find_runs, read_record
from fastc3po.study.report.comparison import Variant, compare
from fastc3po.study.sweep.grid import Trial, read_grid
from fastc3po.study.sweep.schedule import sweep

RUNS = Path("runs/paper")
PAPER_RESULTS = RESULTS / "paper"
PENALTY = 0.05  # Constrained runs train without one, and are scored with it.


def finished_sweeps(
    files: Sequence[Path], tasks: Sequence[str], runs: Path
) -> Iterator[tuple[str, list[Variant]]]:
    """Carry out what is left of each file on each of its tasks, or on those among `tasks`.

    Yields a name for that part, and its variants, whatever else their folder holds.
    """
    parts: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for file in files:
        for trial in read_grid(file):
            parts[file.stem, short_name(tomllib.loads(trial.config)["task"]["name"])].append(trial)
    if missing := set(tasks) - {task for _, task in parts}:
        raise SystemExit(f"No sweep here has the task {', '.join(sorted(missing))}.")

    for (stem, task), trials in parts.items():
        if tasks and task not in tasks:
            continue
        out = runs / stem / task
        digests = tuple(x for trial in trials for x in (trial.digest, *trial.former_names))
        if not sweep(trials, out, None):
            raise SystemExit(1)
        records = [read_record(path) for path in find_runs([out]) if path.name.endswith(digests)]
        [comparison] = compare(records, PENALTY)
        yield f"{stem}-{task}", comparison.variants


def short_name(task: str) -> str:
    return task.removeprefix("Safety").removesuffix("-v0")
