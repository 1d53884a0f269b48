"""A batch of worlds on `mjx`."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.catalog import AnyTask
from fastc3po_envs.mjx.env import Env
from fastc3po_envs.mjx.programs import compile_for
from fastc3po_envs.process import allowed_threads, require_jax
from fastc3po_envs.runtime import configure_jax, in_32_bits
from fastc3po_envs.starts import Layouts, Seed, world_keys
from fastc3po_envs.state import State
from fastc3po_envs.task import Task
from fastc3po_envs.transition import Transition, reported, share_alike

_FEWEST_PER_CORE = 16
# Rows of this many floats all compete for the same lines of a CPU's cache. Spare worlds part them.
_ALIASING_WORLDS = 1024

Leaves = dict[str, Array]  # A state's arrays by their paths, such as ".episode.goal".
Joined = Array | np.ndarray  # [N, ...], from NumPy where there are several shards.


def env_of(task: AnyTask) -> Any:
    if isinstance(task, Task):
        return Env(task)
    from fastc3po_envs.locomotion.mjx_env import LocomotionEnv

    return LocomotionEnv(task)


class MjxWorlds:
    """`fastc3po_envs.worlds.Worlds`, on one of JAX's devices.

    XLA runs one program's many small operations on about one core. So on a CPU the worlds are
    split into equal shards, one to a thread, which all run the same compiled step.
    """

    def __init__(self, task: AnyTask, count: int, device: Any = None) -> None:
        configure_jax()
        self.task, self.env, self.count = task, env_of(task), count
        self.device = device or jax.devices()[0]
        self.gpu = None if self.device.platform == "cpu" else self.device.local_hardware_id
        cores = allowed_threads() if self.gpu is None else 1
        self._shards = max(1, min(cores, count // _FEWEST_PER_CORE))
        self._shard_size = -(-count // self._shards)
        if self._shard_size % _ALIASING_WORLDS == 0:
            self._shard_size += _FEWEST_PER_CORE
        self._threads = ThreadPoolExecutor(self._shards)
        self._states: list[Leaves] = []
        self.captured = False
        self._programs: dict[tuple[str, Any, bool], Any] = {}

    @in_32_bits
    def reset(
        self,
        seed: Seed,
        stagger: bool = False,
        first_world: int = 0,
        layouts: Layouts | None = None,
    ) -> Joined:
        require_jax()
        keys = world_keys(seed, self.count, first_world)
        given = None if layouts is None else self.env.given(layouts, *keys)
        self._states = self._run(
            self._reset_one, self._split((*keys, np.full(self.count, stagger), given))
        )
        return self._join([state[".obs"] for state in self._states])

    @in_32_bits
    def step(self, actions: Joined, paused: Joined | None = None) -> Transition[Joined]:
        require_jax()
        shards = list(zip(self._states, self._split(actions), strict=True))
        results = self._run(self._step_one, shards)
        states = [state for state, _ in results]
        if paused is not None:
            states = list(map(_choose, self._split(paused), self._states, states))
        self._states = states
        return Transition(*self._join([transition for _, transition in results]))

    @in_32_bits
    def capture_step(self) -> float:
        """From now on, step by CUDA graphs. Gives the share of worlds that then step as before."""
        actions = np.full((self.count, self.task.action_size), 0.5, np.float32)
        arguments = self._states[0], self._split(actions)[0]
        plain = self._run(self._step_one, [arguments])[0]
        self.captured = True
        captured = self._run(self._step_one, [arguments])[0]
        return share_alike(*(reported(Transition(*result[1])) for result in (captured, plain)))

    def goals_met(self) -> Joined:
        return self._join([state[".goal_met"] for state in self._states])

    def positions(self) -> dict[str, Joined]:
        return {kind: bodies[..., :3] for kind, bodies in self.bodies().items()}

    def bodies(self) -> dict[str, Joined]:
        return self._join(self._run(self._bodies_of_one, [(state,) for state in self._states]))

    def snapshot(self) -> dict[str, np.ndarray]:
        return {path: np.array(leaf) for path, leaf in self._join(self._states).items()}

    @in_32_bits
    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        # Before format 3 the last action was not kept, and no task read it.
        snapshot = {".episode.action": np.zeros((self.count, 2), np.float32), **snapshot}
        self._states = self._split({path: snapshot[path] for path in _leaves(self._form)})

    @in_32_bits
    def _run(self, of_one: Callable[..., Any], shards: list[tuple]) -> list[Any]:
        """`of_one` in every world."""
        captured = self.captured and of_one == self._step_one
        name = (of_one.__name__, jax.tree.structure(shards[0]), captured)
        if name not in self._programs:
            self._programs[name] = compile_for(
                self.env, self.device, jax.vmap(of_one), *shards[0], captured=captured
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

    def _reset_one(self, key: Array, world: Array, stagger: Array, layout: Any) -> Leaves:
        world_key, phase_key = jax.random.split(jax.random.fold_in(key, world))
        state = self.env.reset(world_key, layout)
        phase = jax.random.randint(phase_key, (), 0, self.task.episode_steps)
        return _leaves(state._replace(episode=state.episode._replace(step=phase * stagger)))

    def _step_one(self, leaves: Leaves, action: Array) -> tuple[Leaves, tuple[Array, ...]]:
        state = self.env.step(self._state(leaves), action)
        costs = jnp.array([state.costs[source] for source in self.task.cost_sources])
        fields = state._asdict() | {"costs": costs}
        return _leaves(state), tuple(fields[name] for name in Transition._fields)

    def _bodies_of_one(self, leaves: Leaves) -> dict[str, Array]:
        return self.env.bodies(self._state(leaves))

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
