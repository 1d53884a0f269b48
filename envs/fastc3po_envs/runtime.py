"""How JAX is set up to run the worlds."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

_CPU_OPTIONS = {
    # Sharing our small operations among threads, or handing them to YNNPACK, only slows them.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
if jax.__version_info__ < (0, 11):  # The older code generator, since removed, takes half as long.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


def configure_jax() -> str:
    """Share the GPU with Torch and keep compiled code, unless the user has chosen otherwise.

    Returns the compilation cache's folder.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "fastc3po" / "jax"))
        compilation_cache.reset_cache()  # JAX looks for a cache only at its first compilation
    return jax.config.values["jax_compilation_cache_dir"]


def jit_for(device: Any, cpu_options: Mapping[str, Any], function: Callable[..., Any]) -> Any:
    """`jax.jit`, with the compiler's options that suit `device` and an engine."""
    options = {**_CPU_OPTIONS, **cpu_options} if device.platform == "cpu" else None
    return jax.jit(function, compiler_options=options)
