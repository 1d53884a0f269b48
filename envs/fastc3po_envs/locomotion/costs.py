"""Computes the named costs of a task's `[costs]` table, and how near a step came to each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastc3po_envs.checks import TaskError
from fastc3po_envs.locomotion.contacts import Contacts
from fastc3po_envs.locomotion.model import driven_dofs
from fastc3po_envs.locomotion.names import Names
from fastc3po_envs.locomotion.step import Fields, length, namespace
from fastc3po_envs.locomotion.tables import Cost
from fastc3po_envs.named_costs import Costs
from fastc3po_envs.rules import FAR

# From a step's fields and velocity [2], whether it costs [] and its distance [] from doing so.
_Check = Callable[[Fields, Any], tuple[Any, Any]]


class CostRules:
    """Charges 1 for each of a task's costs that a step incurs, in any of its physics steps.

    The distance to a threshold is the share of it that is left.
    """

    def __init__(self, task: Any, names: Names, contacts: Contacts) -> None:
        self._task, self._names, self._contacts = task, names, contacts
        checks = {name: self._check_of(f"costs.{name}", cost) for name, cost in task.costs}
        if task.has_speed_limit:
            checks["speed"] = lambda _, velocity: _over(task.speed(velocity), task.speed_limit)
        self._checks = [checks[source.removeprefix("cost_")] for source in task.standard_sources]

    def evaluate(self, fields: Fields, velocity: Any) -> Costs:
        """Return the costs of a step in which the measured point had the mean `velocity` [2]."""
        if not self._checks:
            is_fast = self._task.speed(velocity) > self._task.speed_limit
            return Costs(is_fast.astype(velocity.dtype), {}, None)
        incurred, distances = zip(*(check(fields, velocity) for check in self._checks), strict=True)
        costs = [each.astype(velocity.dtype) for each in incurred]
        by_source = dict(zip(self._task.standard_sources, costs, strict=True))
        return Costs(sum(costs), by_source, namespace(velocity).stack(distances, -1))

    def _check_of(self, key: str, cost: Cost) -> _Check:
        if cost.speed:
            return lambda _, velocity: _over(length(velocity), cost.speed)
        if cost.contact:
            return self._contact_check(key, cost)
        dofs = driven = driven_dofs(self._names.model)
        if cost.joints:
            dofs = self._names.qvel_of(self._names.indices("joint", cost.joints, f"{key}.joints"))
        if cost.torque and not np.isin(dofs, driven).any():
            raise TaskError(f"No actuator drives the joints of {key}, so it would be 0.", key)
        field = "peak_qfrc_actuator" if cost.torque else "peak_qvel"
        threshold = cost.torque or cost.joint_speed
        return lambda fields, _: _over(fields[field][..., dofs].max(-1), threshold)

    def _contact_check(self, key: str, cost: Cost) -> _Check:
        index, names = self._contacts.watch(cost.contact, cost.against, key), self._names
        entries = names.sensordata_of(names.indices("sensor", cost.distance, f"{key}.distance"))

        def check(fields: Fields, _: Any) -> tuple[Any, Any]:
            is_touching, readings = (
                fields["touching"][..., index],
                fields["sensordata"][..., entries],
            )
            xp = namespace(readings)
            # A rangefinder that hits nothing reads -1.
            nearest = xp.where(readings < 0, FAR, readings).min(-1, initial=FAR)
            return is_touching, xp.where(is_touching, 0.0, nearest)

        return check


def _over(value: Any, threshold: Any) -> tuple[Any, Any]:
    return value > threshold, (1 - value / max(threshold, 1e-9)).clip(0, FAR)
