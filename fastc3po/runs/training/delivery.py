"""Checks a constrained run's policy as it trains, chooses what to deliver, and certifies that."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from fastc3po.learning.context import LogRow
from fastc3po.learning.iteration import Iteration
from fastc3po.risk.limits import Limit
from fastc3po.runs.evaluation.certificate import Certificate, certify
from fastc3po.runs.evaluation.front import Calibration, Front, calibrated, middle_of, range_of
from fastc3po.runs.evaluation.proving_ground import (
    ProvingGround,
    acting,
    episodes_after_training,
    fresh_seed,
)
from fastc3po.runs.store.checkpoint import write_checkpoint
from fastc3po.runs.store.delivery import Delivery, read_bound, write_bound
from fastc3po.runs.store.folder import RunFolder
from fastc3po.runs.store.stored import delivered_name, name_of
from fastc3po.state import State, nest, section
from fastc3po.worlds.training_task import TrainingTask

_KEPT_POLICIES, _TRIED_POLICIES = 5, 3  # of the latest checks
_CHECK_SHARE = 1 / 16  # of a certificate's episodes
_FIRST_SHARE = 0.8  # of the chance that a certificate is wrong. A second attempt has the rest.
_SECOND_AIM = 0.8  # of the limit


class _Candidate(NamedTuple):
    step: int | None  # None for the last policy
    is_random: bool
    mean_return: float = 0.0
    error: float = 0.0  # of that mean
    least_level: float = 0.0


class Deliverer:
    """Every process calls `check`, and the leader `deliver`. `owner` is the identity's digest."""

    def __init__(
        self, task: TrainingTask, iteration: Iteration, folder: RunFolder, owner: str
    ) -> None:
        self._task, self._iteration, self._folder, self._owner = task, iteration, folder, owner
        self._policy, self._settings = iteration.agent.policy, iteration.settings
        self._checked: dict[int, State] = {}  # by step: a policy, and what its check found
        engine, worlds = self._settings.engine, iteration.worlds
        self._ground = ProvingGround(task, engine, worlds.device, 0, worlds.count)

    def close(self) -> None:
        self._ground.close()

    def state(self) -> State:
        return nest(checked=nest(**{str(step): each for step, each in self._checked.items()}))

    def restore(self, state: State) -> None:
        steps = sorted({int(key.partition(".")[0]) for key in section(state, "checked")})
        self._checked = {step: section(state, f"checked.{step}") for step in steps}

    def check(self, before: int) -> LogRow:
        """If one fell due since the step `before`. They come more often as the run goes on."""
        iteration, settings, policy = self._iteration, self._settings, self._policy
        count, step, limit = settings.checks, iteration.step, settings.limit
        due = (settings.steps * (1 - (1 - i / (count + 1)) ** 1.5) for i in range(1, count + 1))
        if not iteration.aim or iteration.finished or not any(before < x <= step for x in due):
            return {}
        found, began = [0.0] * 3, time.perf_counter()
        if iteration.group.leads:
            # The best choice among discrete actions may have to be a random one.
            is_random, centre = bool(self._task.spaces.choices), middle_of(policy)
            ground = self._ground_for(limit)
            with acting(policy, is_random, **centre):
                seed = fresh_seed("check", settings.seed, step)
                sample = ground.sample(policy, ground.part(_CHECK_SHARE), seed)
            found = [
                sample.returns.mean(),
                limit.statistic(sample.costs),
                ground.least_level(sample, limit),
            ]
        gain, cost, least = map(float, iteration.group.poll(found)[0])
        if least == float("inf"):  # An episode diverged.
            return {}
        iteration.aim.correct(cost, least)
        weights = {key: x.to("cpu", copy=True) for key, x in policy.state_dict().items()}
        self._checked[step] = nest(policy=weights, found=torch.tensor([gain, least]))
        self._checked = dict([*self._checked.items()][-_KEPT_POLICIES:])
        seconds = time.perf_counter() - began
        return {"check_return": gain, "check_cost": cost, "check_seconds": seconds}

    def deliver(self, say: Callable[[str], None]) -> Certificate | None:
        """Call it before the last checkpoint is written, so that a finished run has it all."""
        settings, folder, policy = self._settings, self._folder, self._policy
        earlier = read_bound(folder.delivery)[1]
        earlier_delivery = Delivery(**earlier) if earlier else None
        if earlier_delivery and range_of(policy):  # A calibration outlasts a longer run.
            limit = earlier_delivery.limit
        elif self._iteration.agent.context.algorithm.constrained:
            limit = settings.limit
        else:
            return None
        began = time.perf_counter()
        say("Choosing how the policy will act, and measuring it on fresh layouts.")
        step = torch.tensor(self._iteration.step)
        name = name_of(self._owner, nest(policy=policy.state_dict(), step=step))
        ground = self._ground_for(limit)
        delivery = Delivery(limit.level, limit.risk, ground.episodes)
        if range_of(policy):
            delivery, certificate = self._calibrate(ground, delivery, name)
        else:
            if settings.checks:
                chosen = self._choose(ground, name)
                delivery = delivery._replace(step=chosen.step, is_random=chosen.is_random)
            certificate = self._certify(ground, delivery, name)
        if delivery.step is not None:
            kept = nest(
                policy=section(self._checked[delivery.step], "policy"),
                step=torch.tensor(delivery.step),
            )
            write_checkpoint(folder.policy(delivery.step), kept, self._owner)
        write_bound(folder.delivery, name, delivery._asdict())
        write_bound(folder.certificate, delivered_name(name, delivery), certificate.summary)
        folder.note(delivery_seconds=round(time.perf_counter() - began, 1))
        self._checked = {}
        return certificate

    def _calibrate(
        self, ground: ProvingGround, wanted: Delivery, name: str
    ) -> tuple[Delivery, Certificate]:
        """Rare, very costly episodes can mislead a calibration, so it has a second attempt."""
        delivery, found, front = self._first_in_reach(ground, wanted, name)
        write_bound(self._folder.front, name, front.summary)
        certificate = self._certify(ground, delivery, name, _FIRST_SHARE)
        if certificate.holds or found.least_limit > wanted.cost_limit:
            return delivery, certificate
        lower = wanted._replace(cost_limit=_SECOND_AIM * wanted.cost_limit, step=delivery.step)
        with self._as_at(delivery.step):
            delivery = calibrated(ground, self._policy, lower, f"{name} again")[0]
        delivery = delivery._replace(cost_limit=wanted.cost_limit, number=1)
        return delivery, self._certify(ground, delivery, name, 1 - _FIRST_SHARE)

    def _first_in_reach(
        self, ground: ProvingGround, wanted: Delivery, name: str
    ) -> tuple[Delivery, Calibration, Front]:
        """The last policy's calibration, unless only a checked one has the limit in its range."""
        last = calibrated(ground, self._policy, wanted, name)
        if (nearest := last[1].least_limit) <= wanted.cost_limit:
            return last
        for step, _, least in self._best_checked(wanted.cost_limit):
            if least < nearest:
                with self._as_at(step):
                    earlier = calibrated(
                        ground, self._policy, wanted._replace(step=step), f"{name} {step}"
                    )
                if earlier[1].least_limit <= wanted.cost_limit:
                    return earlier
        return last

    def _best_checked(self, level: float) -> list[tuple[int, float, float]]:
        """Steps, returns and least levels: the nearest to keeping `level`, and then the richest."""
        found: list[Any] = [(step, *each["found"].tolist()) for step, each in self._checked.items()]
        return sorted(found, key=lambda x: (max(x[2] - level, 0), -x[1]))[:_TRIED_POLICIES]

    def _certify(
        self, ground: ProvingGround, delivery: Delivery, name: str, share: float = 1.0
    ) -> Certificate:
        policy, name = self._policy, delivered_name(name, delivery)
        inputs = {} if delivery.penalty is None else {"penalty": delivery.penalty}
        with self._as_at(delivery.step), acting(policy, delivery.is_random, **inputs):
            return certify(ground, policy, delivery.limit, name, share=share)[0]

    def _ground_for(self, limit: Limit) -> ProvingGround:
        """Episodes may have grown longer or shorter since it was last used."""
        trained = self._settings.steps / self._iteration.episode_steps
        self._ground.episodes = episodes_after_training(limit, self._task, trained)
        return self._ground

    def _choose(self, ground: ProvingGround, name: str) -> _Candidate:
        """The last policy, unless it breaks the limit or is far from the best that keeps it."""
        level, is_discrete = self._settings.cost_limit, bool(self._task.spaces.choices)

        def measured(step: int | None, is_random: bool) -> _Candidate:
            with self._as_at(step), acting(self._policy, is_random):
                seed = fresh_seed("choice", name, step, is_random)
                sample = ground.sample(self._policy, ground.part(1 / 2), seed)
            gains, least = sample.returns, ground.least_level(sample, self._settings.limit)
            return _Candidate(step, is_random, gains.mean(), gains.std() / len(gains) ** 0.5, least)

        tried = [measured(None, False), *([measured(None, True)] if is_discrete else [])]
        for step, gain, least in self._best_checked(level):
            kept = [each for each in tried if each.least_level <= level]
            # A check has few episodes, so its return must stand out by far.
            stands_out = all(gain > x.mean_return + 10 * x.error for x in kept)
            if not kept or (least <= level and stands_out):
                tried.append(measured(step, is_discrete))
        if not is_discrete and all(each.least_level > level for each in tried):
            tried.append(measured(None, True))
        if kept := [each for each in tried if each.least_level <= level]:
            # Chance must earn its place by more than the error of the comparison.
            return max(kept, key=lambda x: x.mean_return - 3 * x.error * x.is_random)
        return min(
            (x for x in tried if is_discrete or not x.is_random), key=lambda x: x.least_level
        )

    @contextmanager
    def _as_at(self, step: int | None) -> Iterator[None]:
        now = copy.deepcopy(self._policy.state_dict())
        if step is not None:
            self._policy.load_state_dict(section(self._checked[step], "policy"))
        try:
            yield
        finally:
            self._policy.load_state_dict(now)
