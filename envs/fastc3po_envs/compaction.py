"""A conditional that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Operand = TypeVar("Operand")
Result = TypeVar("Result")


def when(
    needed: Array,
    function: Callable[[Operand], Result],
    operand: Operand,
    otherwise: Result,
    *,
    cpu_chunk: int,
    gpu_share: float,
) -> Result:
    """`function(operand)` if `needed`, else `otherwise`.

    Under `vmap`, `lax.cond` runs both branches in every world. This gathers the worlds that need
    the work, and runs them a chunk at a time. A CPU pays for each world in a chunk, so its chunks
    hold `cpu_chunk` worlds; a GPU pays for each chunk, so its hold `gpu_share` of the batch.
    """
    function = jax.jit(function)  # Both forms below then share one trace.

    @jax.custom_batching.custom_vmap
    def conditional(needed: Array, operand: Operand, otherwise: Result) -> Result:
        return jax.lax.cond(needed, lambda: function(operand), lambda: otherwise)

    @conditional.def_vmap
    def in_chunks(worlds: int, is_batched: Any, *arguments: Any) -> tuple[Result, Any]:
        needed, operand, otherwise = jax.tree.map(
            lambda batched, x: (
                jnp.asarray(x) if batched else jnp.broadcast_to(x, (worlds, *x.shape))
            ),
            tuple(is_batched),
            arguments,
        )
        on_gpu = jax.default_backend() != "cpu"
        chunk = min(worlds, max(64, int(worlds * gpu_share)) if on_gpu else cpu_chunk)
        (queue,) = jnp.nonzero(needed, size=worlds + chunk, fill_value=worlds)

        def run_chunk(index: Array, results: Result) -> Result:
            chosen = jax.lax.dynamic_slice_in_dim(queue, index * chunk, chunk)
            # Spare places repeat the chunk's first world, so they add no turn to an inner loop.
            sources = jnp.where(chosen < worlds, chosen, chosen[0])
            fresh = jax.vmap(function)(jax.tree.map(lambda x: x[sources], operand))
            return jax.tree.map(lambda x, y: x.at[chosen].set(y, mode="drop"), results, fresh)

        results = jax.lax.fori_loop(0, -(-needed.sum() // chunk), run_chunk, otherwise)
        return results, jax.tree.map(lambda _: True, results)

    return conditional(needed, operand, otherwise)
