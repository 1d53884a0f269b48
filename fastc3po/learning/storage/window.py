"""Collects a window: a rollout of T actions, and what each led to, in each of N worlds.

Of those worlds, n are this process's. On the built-in tasks, nothing is read back to the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastc3po.devices import single_threaded
from fastc3po.distributed import ProcessGroup
from fastc3po.worlds.protocol import MAX_EPISODE_STEPS, Step, endless_episode


class Window(NamedTuple):
    """Holds one rollout, as tensors [T, N, ...].

    Observations and actions stay with the process that collected them. The other fields span all N
    worlds once `gather_signals` has run.
    """

    obs: Tensor  # [T, n, D] raw
    actions: Tensor  # [T, n, A] or [T, n] as sampled, before any scaling or clipping
    final_obs: Tensor  # [T, n, D] raw: where each action led, before any reset
    reward: Tensor  # [T, N]
    cost: Tensor  # [T, N]
    terminated: Tensor  # [T, N] bool
    truncated: Tensor  # [T, N] bool
    diverged: Tensor  # [T, N] bool
    dropped_contacts: Tensor  # [T, N] int32
    # [T, N] bool: the steps that count, or None for all. At the others, every signal is 0.
    live: Tensor | None = None
    repeats: Tensor | None = None  # [T, N] the simulator steps of each action, or None for one
    # Each [T, N]: the task's own, where a wrapper may have changed `reward` and `cost`.
    own_reward: Tensor | None = None
    own_cost: Tensor | None = None
    # Each [T, N, K], for K limits, as in `Step`.
    limit_costs: Tensor | None = None
    shaping_costs: Tensor | None = None

    @property
    def scored(self) -> "Window":
        """Return the window with the task's own reward and cost, in place of any wrapper's."""
        if self.own_reward is None or self.own_cost is None:
            return self
        return self._replace(reward=self.own_reward, cost=self.own_cost)

    @property
    def steps(self) -> Tensor:
        """Return the number of simulator steps [T, N] in each row, which is 0 unless it is live."""
        steps = torch.ones_like(self.reward) if self.repeats is None else self.repeats
        return steps if self.live is None else steps * self.live


# The fields that are 0 at a step that is not live.
_SIGNALS = (
    "reward",
    "cost",
    "terminated",
    "truncated",
    "diverged",
    "dropped_contacts",
    "own_reward",
    "own_cost",
    "limit_costs",
    "shaping_costs",
)


@torch.no_grad()
def collect(
    act: Callable[[Tensor], Tensor],
    advance: Callable[[Tensor, Tensor], Step],
    obs: Tensor,
    length: int | None,
    group: ProcessGroup,
    starts: int = 1,
) -> tuple[Window, Tensor]:
    """Collect the window that starts at `obs` [n, D]. Also return where the next one starts.

    `act` samples actions for observations, and `advance` takes both and steps the worlds. Without a
    `length`, it lasts until every episode that began in its first `starts` actions has ended.
    """
    rows: list[dict[str, Any]] = []
    ended = torch.zeros(len(obs), dtype=torch.bool, device=obs.device)
    with single_threaded():
        for _ in range(length or starts - 1 + MAX_EPISODE_STEPS):
            actions = act(obs)
            step = advance(obs, actions)
            rows.append(step._asdict() | {"obs": obs, "actions": actions, "repeats": step.steps})
            obs = step.obs
            if length is None and len(rows) >= starts:
                ended |= step.terminated | step.truncated
                if group.all_gather(ended).all():
                    break
        else:
            if length is None:
                raise endless_episode()
    columns = {
        key: torch.stack([row[key] for row in rows])
        for key in (*Window._fields, "idle")
        if rows[0].get(key) is not None
    }
    idle = columns.pop("idle", None)
    window = Window(**columns)
    if idle is not None:
        window = _masked(window, ~idle)
    return window, obs


def gather_signals(window: Window, group: ProcessGroup) -> Window:
    """Gather every field but the observations and the actions from all processes."""
    gathered = {}
    for name in (*_SIGNALS, "live", "repeats"):
        column = getattr(window, name)
        if column is not None:
            gathered[name] = group.all_gather(column, 1)
    return window._replace(**gathered)


def whole_episodes(window: Window, starts: int) -> Window:
    """Keep live only the episodes that begin in the first `starts` actions of `window`.

    The window must start at a reset. Choosing episodes by their end would favour the short ones.
    """
    ended = (window.terminated | window.truncated).int()
    ended[: starts - 1].zero_()
    live = ended.cumsum(0) == ended
    return _masked(window, live if window.live is None else live & window.live)


def _masked(window: Window, live: Tensor) -> Window:
    """Mark only the rows `live` [T, N] as live, and zero the signals of the others."""
    masked = {}
    for name in _SIGNALS:
        column = getattr(window, name)
        if column is not None:
            masked[name] = column.masked_fill(~live if column.ndim == 2 else ~live[..., None], 0)
    return window._replace(**masked, live=live)
