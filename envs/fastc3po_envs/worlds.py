"""A batch of worlds on one device, with its state kept for the caller."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array

from fastc3po_envs.env import Env, State
from fastc3po_envs.layout import read_layout
from fastc3po_envs.programs import compile_for
from fastc3po_envs.runtime import configure_jax
from fastc3po_envs.transition import Transition

_FEWEST_PER_CORE = 16
# Rows of this many floats all compete for the same lines of a CPU's cache. Spare worlds part them.
_ALIASING_WORLDS = 1024

Leaves = dict[str, Array]  # A state's arrays by their paths, such as ".episode.goal".
Joined = Array | np.ndarray  # [N, ...], from NumPy where there are several shards.


class Worlds:
    """`count` worlds of `env`.

    XLA runs one program's many small operations on about one core. So on a CPU the worlds are
    split into equal shards, one to a thread, which all run the same compiled step.
    """

    def __init__(self, env: Env, count: int, device: Any = None) -> None:
        configure_jax()
        self.env, self.count = env, count
        self.device = device or jax.devices()[0]
        cores = _cores() if self.device.platform == "cpu" else 1
        self._shards = max(1, min(cores, count // _FEWEST_PER_CORE))
        self._shard_size = -(-count // self._shards)
        if self._shard_size % _ALIASING_WORLDS == 0:
            self._shard_size += _FEWEST_PER_CORE
        self._threads = ThreadPoolExecutor(self._shards)
        self._states: list[Leaves] = []
        self._programs: dict[tuple[str, Any], Any] = {}

    def reset(
        self,
        seed: int,
        stagger: bool = False,
        first_world: int = 0,
        layouts: Sequence[Mapping[str, Any]] | None = None,
    ) -> Joined:
        """Start every world, and return the observations [N, D].

        World i's draws depend only on `seed` and `first_world + i`. With `stagger`, first episodes
        are cut short at random, so that the worlds do not all end together.
        """
        given = None
        if layouts is not None:
            checked = [read_layout(self.env.task, layout) for layout in layouts]
            given = jax.tree.map(lambda *each: np.stack(each), *checked)
        key = np.random.SeedSequence(seed).generate_state(2)
        inputs = self._split((np.arange(self.count, dtype=np.uint32) + first_world, given))
        shared = jax.device_put((key, np.array(stagger)), self.device)
        self._states = self._run(self._reset_one, [(*shared, *shard) for shard in inputs], shared=2)
        return self._join([state[".obs"] for state in self._states])

    def step(self, actions: Joined, paused: np.ndarray | None = None) -> Transition[Joined]:
        """Apply `actions` [N, A]. A world whose episode ends starts the next.

        Worlds that are `paused` [N] stay as they are, and their rows of the result mean nothing.
        """
        shards = list(zip(self._states, self._split(actions), strict=True))
        results = self._run(self._step_one, shards)
        states = [state for state, _ in results]
        if paused is not None:
            states = list(map(_choose, self._split(paused), self._states, states))
        self._states = states
        return Transition(*self._join([transition for _, transition in results]))

    def goals_met(self) -> Joined:
        """Whether each world [N] met its goal in the last step."""
        return self._join([state[".goal_met"] for state in self._states])

    def positions(self) -> dict[str, Joined]:
        """The centres [N, count, 3] of the bodies of each kind."""
        return self._join(self._run(self._positions_of_one, [(state,) for state in self._states]))

    def snapshot(self) -> dict[str, np.ndarray]:
        """The whole state, as arrays [N, ...] that `restore` takes."""
        return {path: np.array(leaf) for path, leaf in self._join(self._states).items()}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._states = self._split({path: snapshot[path] for path in _leaves(self._form)})

    def _run(self, of_one: Callable[..., Any], shards: list[tuple], shared: int = 0) -> list[Any]:
        """`of_one` in every world. Its first `shared` arguments are the same in all."""
        name = (of_one.__name__, jax.tree.structure(shards[0]))
        if name not in self._programs:
            axes = (None,) * shared + (0,) * (len(shards[0]) - shared)
            self._programs[name] = compile_for(
                self.env, self.device, jax.vmap(of_one, axes), *shards[0]
            )
        program = self._programs[name]
        if self._shards == 1:
            return [program(*shards[0])]
        return list(self._threads.map(lambda shard: jax.block_until_ready(program(*shard)), shards))

    @cached_property
    def _form(self) -> State:
        return jax.eval_shape(self.env.reset, jax.random.key(0))

    def _state(self, leaves: Leaves) -> State:
        return jax.tree.map_with_path(
            lambda path, _: leaves[jax.tree_util.keystr(path)], self._form
        )

    def _reset_one(self, key: Array, stagger: Array, world: Array, layout: Any) -> Leaves:
        world_key, phase_key = jax.random.split(jax.random.fold_in(key, world))
        state = self.env.reset(world_key, layout)
        phase = jax.random.randint(phase_key, (), 0, self.env.task.episode_steps)
        return _leaves(state._replace(episode=state.episode._replace(step=phase * stagger)))

    def _step_one(self, leaves: Leaves, action: Array) -> tuple[Leaves, tuple[Array, ...]]:
        state = self.env.step(self._state(leaves), action)
        costs = jnp.array([state.costs[source] for source in self.env.task.cost_sources])
        fields = state._asdict() | {"costs": costs}
        return _leaves(state), tuple(fields[name] for name in Transition._fields)

    def _positions_of_one(self, leaves: Leaves) -> dict[str, Array]:
        return self.env.positions(self._state(leaves))

    def _split(self, tree: Any) -> list[Any]:
        """Arrays [N, ...] as one tree for each shard. Spare places repeat the first worlds."""
        if self._shards == 1:
            return [jax.device_put(tree, self.device)]
        rows = np.arange(self._shards * self._shard_size).reshape(self._shards, -1) % self.count
        shards = [jax.tree.map(lambda x, row=row: np.asarray(x)[row], tree) for row in rows]
        return jax.device_put(shards, self.device)

    def _join(self, shards: list[Any]) -> Any:
        if self._shards == 1:
            return shards[0]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.count], *shards)


def _leaves(state: State) -> Leaves:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


@jax.jit
@jax.vmap
def _choose(condition: Array, yes: Leaves, no: Leaves) -> Leaves:
    return jax.tree.map(partial(jnp.where, condition), yes, no)


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
