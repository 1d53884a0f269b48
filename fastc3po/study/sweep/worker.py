"""The process that trains, or resumes, and then evaluates one run of a sweep.

python -m fastc3po.study.sweep.worker SCRATCH RUN EPISODES DEVICE
"""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import fastc3po
from fastc3po.runs.folder import RunFolder
from fastc3po.study.scores import score
from fastc3po.study.sweep.process import CONFIG, FAILURE
from fastc3po_envs import TaskError


def main(scratch: Path, folder: Path, episodes: int, device: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    try:
        if RunFolder(folder).record.exists():
            run = fastc3po.resume(folder, device=device)
        else:
            run = fastc3po.train(config=scratch / CONFIG, out=folder)
        score(run, episodes, device)
        return 0
    except KeyboardInterrupt:
        shutil.rmtree(scratch, ignore_errors=True)  # a parent that was killed cannot
        return 130
    except (fastc3po.InputError, fastc3po.TrainingError, TaskError, OSError) as error:
        (scratch / FAILURE).write_text(str(error), errors="replace")
        return 1
    except Exception as error:
        (scratch / FAILURE).write_text(f"{type(error).__name__}: {error}", errors="replace")
        raise


def _stop_with_the_parent() -> None:
    """Standard input ends when the parent closes it, or dies in any way."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))
