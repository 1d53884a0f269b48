"""Compiles an environment's functions, and keeps their traces beside JAX's compiled code.

JAX's own cache is looked up only after tracing, which is most of a warm start.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from uuid import uuid4

import jax

from fastc3po_envs.env import Env
from fastc3po_envs.runtime import configure_jax, jit_for

_LIBRARIES = ("jax", "jaxlib", "mujoco-mjx", "numpy")
_TRACING_OPTIONS = ("enable_x64", "default_prng_impl", "threefry_partitionable")


def compile_for(env: Env, device: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function`, compiled for arrays like `arguments`.

    It may depend only on `env` and this package, and take and give only dicts and tuples of arrays.
    """
    task = env.task
    # A user's own functions can change without our knowing.
    if not (task.reward_function or task.cost_function):
        shapes = jax.tree.map(lambda x: (x.shape, x.dtype), arguments)
        options = [jax.config.values[f"jax_{name}"] for name in _TRACING_OPTIONS]
        setting = (device.platform, jax.default_backend(), options, _sources())
        facts = repr((task, env.engine_name, function.__name__, shapes, setting))
        path = Path(configure_jax()) / f"trace-{hashlib.sha256(facts.encode()).hexdigest()}"
        if path.is_file():
            trace = path.read_bytes()
        else:
            export = jax.export.export(jax.jit(function), platforms=[_platform(device)])
            trace = bytes(export(*arguments).serialize())
            _keep(path, trace)
        function = jax.export.deserialize(bytearray(trace)).call
    return jit_for(device, env.cpu_options, function).lower(*arguments).compile()


def _platform(device: Any) -> str:
    return "cuda" if device.platform == "gpu" else device.platform


def _keep(path: Path, trace: bytes) -> None:
    with suppress(OSError):  # JAX warns of a cache that cannot be written.
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"unfinished-{uuid4()}")
        unfinished.write_bytes(trace)
        unfinished.replace(path)


@cache
def _sources() -> tuple[str, ...]:
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(code).hexdigest(), *map(metadata.version, _LIBRARIES)
