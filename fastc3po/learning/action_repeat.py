"""Implements action repeat: each sampled action lasts several steps, so batches have fewer rows.

A deployed policy acts at every step, and can behave very differently from one whose actions are
repeated. So training ends in closed loop: the policy acts at every step, and only its exploration
noise is repeated. A row of the batch still spans the same steps, so the update costs no more.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fastc3po.learning.agent import Agent
from fastc3po.worlds.protocol import Step, TrainingWorlds

_SUMMED = (
    *("reward", "cost", "costs", "dropped_contacts", "steps"),
    *("own_reward", "own_cost", "limit_costs", "shaping_costs"),
)


class ActionRepeat:
    """Steps the worlds `action_repeat` times for each sampled action, and sums those steps.

    A world whose episode ends is paused until the next sample. So no action, reward or cost crosses
    an episode's end, and `final_obs` is where the episode really ended.
    """

    def __init__(self, worlds: TrainingWorlds, agent: Agent) -> None:
        self._worlds, self._policy, self._learner = worlds, agent.policy, agent.learner
        self._repeat = agent.context.settings.action_repeat
        self._may_branch = agent.context.compilation.on_cpu
        self._add_step = agent.context.fused(_add_step)

    def open_loop(self, obs: Tensor, sample: Tensor) -> Step:
        """Repeat the `sample` [n, A] or [n] that the policy drew for `obs` [n, D]."""
        actions = self._policy.to_action(sample)
        if self._repeat == 1:
            return self._worlds.step(actions)
        step = self._worlds.hold(actions, self._repeat)  # in one launch, where the engine can
        if step is None:
            step = self._step_by_step(actions, lambda _: actions)
        return step

    def closed_loop(self, obs: Tensor, sample: Tensor) -> Step:
        """Act on each new observation, and repeat only the exploration noise in `sample`."""
        first_mode = self._learner.mode_of_policy(obs)

        def next_actions(next_obs: Tensor) -> Tensor:
            mode = self._learner.mode_of_policy(next_obs)
            if self._policy.spaces.choices:  # A discrete action that explored is repeated.
                return self._policy.to_action(mode.where(sample == first_mode, sample))
            return self._policy.to_action(sample + (mode - first_mode))

        return self._step_by_step(self._policy.to_action(sample), next_actions)

    def _step_by_step(self, actions: Tensor, next_actions: Callable[[Tensor], Tensor]) -> Step:
        total = _tensors_of(self._worlds.step(actions))
        for _ in range(self._repeat - 1):
            ended = total["terminated"] | total["truncated"]
            # Most steps end no episode, and on a CPU the masks would cost as much as the step.
            paused = None if self._may_branch and not ended.any() else ended
            step = _tensors_of(self._worlds.step(next_actions(total["obs"]), paused))
            if paused is None:  # A fused function takes only tensors.
                extended = self._add_step(total, step)
            else:
                extended = self._add_step(total, step, paused)
            total = dict(zip(total, extended, strict=True))
        return Step(**total)


def _tensors_of(step: Step) -> dict[str, Tensor]:
    if step.steps is None:
        step = step._replace(steps=torch.ones_like(step.reward))
    return {name: each for name, each in step._asdict().items() if each is not None}


def _add_step(
    total: dict[str, Tensor], step: dict[str, Tensor], paused: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Extend each tensor of `total` by `step`, in the worlds that are not `paused` [n]."""
    extended = []
    for name, so_far in total.items():
        updated = so_far + step[name] if name in _SUMMED else step[name]
        if paused is not None:  # Such a row may hold NaN, which a product would not mask.
            updated = so_far.where(paused if so_far.ndim == 1 else paused[:, None], updated)
        extended.append(updated)
    return tuple(extended)
