"""Gives each run a process, so that a crash ends only that run, and all its memory is returned."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from fastc3po.study.sweep.grid import Trial

# In the scratch folder.
CONFIG = "config.toml"
FAILURE = "failure.txt"


class Ending(NamedTuple):
    failure: str = ""
    killed: bool = False  # from outside, so another attempt may succeed


class TrialProcess:
    """Carries out `trial` in `folder`. `scratch` is an empty folder for this process alone."""

    def __init__(self, trial: Trial, folder: Path, scratch: Path) -> None:
        self._scratch = scratch
        (scratch / CONFIG).write_text(trial.config, encoding="utf-8")
        arguments = map(str, (scratch, folder, trial.episodes, trial.device))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fastc3po.study.sweep.worker", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches it once, through `stop`
        )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> Ending:
        if (status := self._process.wait()) == 0:
            return Ending()
        if (self._scratch / FAILURE).exists():
            return Ending((self._scratch / FAILURE).read_text())
        if status < 0:
            return Ending(f"Its process was killed by signal {-status}.", killed=True)
        return Ending(f"Its process ended with status {status}.", killed=status == 130)

    def stop(self) -> None:
        """Let it save, and wait for that. A second Ctrl-C ends it at once."""
        try:
            self._process.communicate()
        finally:
            self._process.kill()
