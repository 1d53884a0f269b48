"""`fastc3po sweep`: carry out what is left of a grid, here or on a cluster."""

import shlex
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from filelock import FileLock, Timeout

from fastc3po.devices import resolve_device
from fastc3po.errors import InputError, Interrupted
from fastc3po.runs.files import require_writable
from fastc3po.runs.folder import RunFolder
from fastc3po.study.records import read_record
from fastc3po.study.sweep.grid import Trial
from fastc3po.study.sweep.process import TrialProcess
from fastc3po.study.text import counted, printable

_LOCK = ".sweep.lock"


def sweep(trials: list[Trial], out: Path, address: str | None) -> bool:
    """Returns whether every run is now finished and evaluated."""
    require_writable(out / _LOCK)
    if RunFolder(out).record.exists():
        raise InputError(f"{out} is a run. Give the sweep a folder of its own.")
    with ExitStack() as resources:
        if address is None:
            resolve_device(trials[0].device)
            carry_out = _carry_out_here
        else:
            from fastc3po.study.sweep.cluster import Cluster

            carry_out = resources.enter_context(closing(Cluster(address, trials[0].device))).run
        resources.enter_context(_locked(out))
        resources.enter_context(_stopping_on_signals())

        left = _left_to_do(trials, out)
        done, failures = len(trials) - len(left), {}
        _say(f"{counted(len(trials), 'run')}: {done:,} finished, {len(left):,} to do.")
        for folder, failure in carry_out(left):
            done += 1
            if failure:
                failures[folder] = failure
            _say(f"[{done}/{len(trials)}] {'Failed' if failure else 'Finished'}: {folder}")

    for folder, failure in failures.items():
        print(printable(f"{folder} failed: {' '.join(failure.split())}"), file=sys.stderr)
    count = f"{len(trials) - len(failures):,} of {counted(len(trials), 'run')}"
    retry = " The same command tries the others again." if failures else ""
    _say(f"Finished {count}.{retry} Compare them with: fastc3po report {shlex.quote(str(out))}")
    return not failures


def _left_to_do(trials: list[Trial], out: Path) -> dict[Path, Trial]:
    # A run keeps its folder when a longer grid would give it another label.
    existing = {path.name.rpartition("_")[2]: path for path in sorted(out.glob("[!.]*_*"))}
    folders = {
        existing.get(trial.digest, out / f"{trial.label}_{trial.digest}"): trial for trial in trials
    }
    if others := sum(record.parent not in folders for record in out.glob("*/run.json")):
        _say(f"{out} also holds {counted(others, 'run')} with other settings, left untouched.")
    return {folder: trial for folder, trial in folders.items() if not _is_done(folder, trial)}


def _is_done(folder: Path, trial: Trial) -> bool:
    try:
        record = read_record(folder)
    except InputError:
        return False  # not begun, or damaged, which the attempt will name
    return record.finished and record.evaluated_on(trial.episodes)


def _carry_out_here(trials: Mapping[Path, Trial]) -> Iterator[tuple[Path, str]]:
    """Yields each folder as its run ends, with the cause if it failed."""
    for folder, trial in trials.items():
        with TemporaryDirectory(prefix="fastc3po-") as scratch:
            process = TrialProcess(trial, folder, Path(scratch))
            try:
                ending = process.wait()
            finally:
                process.stop()
        yield folder, ending.failure


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another sweep is at work in {out}. Wait for it, or stop it.") from None
    with lock:
        yield


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, frame: object) -> NoReturn:
        name = signal.Signals(number).name
        raise Interrupted(f"Stopped by {name}. The same command continues the sweep.", number)

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _say(text: str) -> None:
    print(printable(text), flush=True)
