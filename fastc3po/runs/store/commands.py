"""The command that does something with a run, with the names of any code that it needs."""

import shlex
from pathlib import Path

from fastc3po.config.settings import Settings
from fastc3po.risk import Custom
from fastc3po.risk.custom import Unstored
from fastc3po.worlds.training_task import TrainingTask


def command_for(
    verb: str,
    path: Path,
    task: TrainingTask,
    task_source: str,
    settings: Settings,
    needs_algo: bool = True,
) -> str:
    """`verb` is resume, or one that plays the policy. Code without a name needs Python."""
    code = {"task": task_source} if task_source or task.functions else {}
    code |= {"algo": settings.algo} if settings.has_own_algorithm and needs_algo else {}
    if verb == "resume" and isinstance(settings.risk, Custom | Unstored):
        code["risk"] = str(settings.risk)
    if all(":" in name for name in code.values()):
        place = f"./{path}" if str(path).startswith("-") else str(path)
        flags = (word for key, name in code.items() for word in (f"--{key}", name))
        return shlex.join(["fastc3po", verb, place, *flags])
    again = ", ".join(f"{key}=..." for key in code)
    if verb == "resume":
        return f"fastc3po.resume({str(path)!r}, {again})"
    return f"fastc3po.Run({str(path)!r}).{'evaluate' if verb == 'eval' else verb}({again})"
