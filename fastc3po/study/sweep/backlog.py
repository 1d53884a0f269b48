"""The order in which a sweep's runs are attempted, and which are attempted again."""

import math
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastc3po.study.sweep.process import Ending
from fastc3po.study.text import printable


class Backlog:
    """A process takes up to `at_once` runs. A run that is killed gets `attempts` of its own."""

    def __init__(self, folders: Iterable[Path], at_once: int, attempts: int) -> None:
        self._fresh, self._again = deque(folders), deque[Path]()
        self._at_once, self._most_attempts, self._attempts = at_once, attempts, Counter[Path]()

    def __bool__(self) -> bool:
        return bool(self._fresh or self._again)

    def take(self, free_places: int = 1) -> list[Path]:
        """The next process's runs, so that the others among `free_places` get as many."""
        if self._again:
            return [self._again.popleft()]
        count = min(self._at_once, math.ceil(len(self._fresh) / free_places))
        return [self._fresh.popleft() for _ in range(count)]

    def settle(self, endings: dict[Path, Ending]) -> Iterator[tuple[Path, str]]:
        """Those of one process's runs that are over, with the cause if they failed."""
        for folder, ending in endings.items():
            self._attempts[folder] += len(endings) == 1
            # In company, the fault may be another's: a crash, or the memory that it took.
            blameless = len(endings) > 1 or (
                ending.killed and self._attempts[folder] < self._most_attempts
            )
            if ending.failure and blameless:
                print(printable(f"Resuming {folder}. {ending.failure}"), file=sys.stderr)
                self._again.append(folder)
            else:
                yield folder, ending.failure
