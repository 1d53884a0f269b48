"""What this process may use: how many threads, and whether JAX."""

import os
import sys

import psutil

from fastc3po_envs.task import TaskError

_forked_from_jax = False


def allowed_threads() -> int:
    """One for each CPU that the process may run on, and no more than OMP_NUM_THREADS."""
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip() or str(cpus)
    if not asked.isdecimal() or int(asked) < 1:
        raise TaskError(f"OMP_NUM_THREADS must be a whole number from 1, not {asked!r}.")
    return min(cpus, int(asked))


def require_jax() -> None:
    """A fork has none of its parent's threads, and JAX would wait for them for ever."""
    if _forked_from_jax:
        raise TaskError(
            "JAX cannot run in a process that was forked after JAX had started. Spawn the workers, "
            'as with vector_kwargs={"context": "spawn"} in make_vec. Or use engine="lite", which '
            "needs JAX only for a task's own reward or cost function."
        )


def _note_fork() -> None:
    global _forked_from_jax
    _forked_from_jax = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


os.register_at_fork(after_in_child=_note_fork)
