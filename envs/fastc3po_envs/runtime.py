"""How JAX is set up to run the worlds."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
from jax.experimental.compilation_cache import compilation_cache

from fastc3po_envs.cache import cache_folder
from fastc3po_envs.process import require_jax

Function = TypeVar("Function", bound=Callable[..., Any])


def in_32_bits(function: Function) -> Function:
    """Whether or not the user has turned JAX's 64-bit mode on."""

    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with jax.enable_x64(False):
            return function(*arguments, **options)

    return cast(Function, wrapped)


def configure_jax() -> str:
    """Share the GPU with Torch and keep compiled code, unless the user has chosen otherwise.

    Returns the compilation cache's folder.
    """
    require_jax()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if cards := os.environ.get("JAX_CUDA_VISIBLE_DEVICES"):  # Some of JAX's releases ignore it.
        jax.config.update("jax_cuda_visible_devices", cards)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder()))
        # It would also hold XLA's tuning, which fails where the folder is read-only or shared.
        if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        compilation_cache.reset_cache()  # JAX looks for a cache only at its first compilation
    return jax.config.values["jax_compilation_cache_dir"]
