"""Training runs that a benchmark keeps, so that it can be stopped and started again."""

from pathlib import Path
from typing import Any

import fastc3po


def finished_run(folder: Path, task: str, **settings: Any) -> fastc3po.Run:
    """The run in `folder`, trained or resumed as needed. One that is there keeps its settings."""
    return (
        fastc3po.resume(folder) if folder.exists() else fastc3po.train(task, out=folder, **settings)
    )
