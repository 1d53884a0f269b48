"""Builds the standard observation of a locomotion task, and names its channels."""

from typing import Any

import numpy as np

from fastc3po_envs.checks import TaskError
from fastc3po_envs.locomotion.files import load_mujoco
from fastc3po_envs.locomotion.names import Names
from fastc3po_envs.locomotion.step import Fields, namespace

_OF_MUJOCO = ("qpos", "qvel", "act", "sensordata", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
# These are the same wherever the robot is and whichever way it faces, as its own sensors would be.
IN_BODY_FRAME = ("gravity", "linear_velocity", "angular_velocity")
ONBOARD = (*IN_BODY_FRAME, "joint_pos", "joint_vel")
OBSERVABLE = (*_OF_MUJOCO, *ONBOARD, "proximity", "action")
FRAME_FIELDS = ("xmat", "cvel", "subtree_com")  # that a body's velocity and frame need

_AXES = {"command": ("x", "y", "yaw"), "goal": ("x", "y", "distance")}


class Observer:
    """Observes the robot whose measured body is `body`. `observed_qpos` indexes qpos."""

    def __init__(self, task: Any, names: Names, body: int, observed_qpos: np.ndarray) -> None:
        self._task, self._names, self._body, model = task, names, body, names.model
        root = model.body_rootid[body]
        is_limb = (model.body_rootid[model.jnt_bodyid] == root) & (model.jnt_bodyid != root)
        # The parts that are some entries of one of MuJoCo's arrays
        self._selections = {
            "qpos": ("qpos", observed_qpos),
            "joint_pos": ("qpos", names.qpos_of(np.flatnonzero(is_limb))),
            "joint_vel": ("qvel", names.qvel_of(np.flatnonzero(is_limb))),
        }
        if "proximity" in task.observed:
            entries, self._ranges = _rangefinders(names)
            self._selections["proximity"] = ("proximity", entries)
        self.fields = {part for part in task.observed if part in _OF_MUJOCO}
        if set(task.observed) & set(IN_BODY_FRAME):
            self.fields |= set(FRAME_FIELDS)
        self.sizes: dict[str, int] = {}  # of each part, once `measure` has seen them

    def parts(self, fields: Fields, action: Any) -> dict[str, Any]:
        """Return each part [n] that the task observes, by name."""
        task, batch = self._task, fields["qpos"].shape[:-1]
        parts = {}
        for name in task.observed:
            if name == "proximity":
                distances = fields["sensordata"][..., self._selections[name][1]]
                part = (1 - distances / self._ranges) * (distances >= 0)  # No hit reads -1.
            elif name in self._selections:
                field, entries = self._selections[name]
                part = fields[field][..., entries]
            elif name == "gravity":
                part = -fields["xmat"].reshape(*batch, -1, 3, 3)[..., self._body, 2, :]
            elif name in IN_BODY_FRAME:
                linear, angular = velocity_of(self._names.model, fields, self._body)
                part = linear if name == "linear_velocity" else angular
                part = in_frame_of(fields, self._body, part)
            else:
                part = action if name == "action" else fields[name].reshape(*batch, -1)
            if name in ("qvel", "joint_vel"):
                part = part.clip(-task.observed_speed, task.observed_speed)
            parts[name] = part
        return parts

    def measure(self, parts: dict[str, Any]) -> None:
        """Record the sizes of one world's `parts`, and refuse any that the model lacks.

        A selection of joints may be empty, provided that something else is observed. A sled has no
        qpos but its x, which is left out, and a drone has no limbs.
        """
        self.sizes = {name: part.size for name, part in parts.items()}
        observes_something = any(self.sizes.values())
        for name, size in self.sizes.items():
            may_be_empty = name in self._selections and observes_something
            if size == 0 and not may_be_empty:
                raise TaskError(f"{self._task.model} has no {name} to observe.", "observed")

    @property
    def obstacle_channels(self) -> tuple[int, ...]:
        """Return the indices of the channels that say how near an obstacle is, from 0 to 1."""
        parts = np.repeat(list(self.sizes), list(self.sizes.values()))
        return tuple(np.flatnonzero(parts == "proximity").tolist())

    @property
    def channels(self) -> list[str]:
        """Name each channel by its index, such as "qpos[7]"."""
        return [f"{field}[{index}]" for field, entries in self._sources() for index in entries]

    @property
    def channel_names(self) -> list[str]:
        """Name each channel after its part of the model, such as "qpos:left_knee"."""
        names = []
        for field, entries in self._sources():
            labels = self._labels(field, len(entries))
            names += [f"{field}:{labels[index]}" for index in entries]
        return names

    def _sources(self) -> list[tuple[str, Any]]:
        """Return the array that each part comes from, with the indices of its entries there."""
        return [self._selections.get(name, (name, range(n))) for name, n in self.sizes.items()]

    def _labels(self, field: str, size: int) -> Any:
        model = self._names.model
        owners = {
            "qpos": ("joint", model.jnt_qposadr, model.nq),
            "qvel": ("joint", model.jnt_dofadr, model.nv),
            "qfrc_actuator": ("joint", model.jnt_dofadr, model.nv),
            "act": ("actuator", model.actuator_actadr, model.na),
            "action": ("actuator", model.actuator_ctrladr, model.nu),
            "sensordata": ("sensor", model.sensor_adr, model.nsensordata),
        }
        owners["proximity"] = owners["sensordata"]
        if field in owners:
            return self._names.labels(*owners[field])
        if field in _OF_MUJOCO:
            return self._names.labels("body", np.arange(model.nbody) * size // model.nbody, size)
        return _AXES.get(field, "xyz")


def _rangefinders(names: Names) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices [n] in sensordata of all rangefinders' readings, and their ranges [n]."""
    mujoco, model = load_mujoco(), names.model
    sensors = np.flatnonzero(model.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER)
    if not len(sensors):
        raise TaskError(f"{names.file} has no rangefinder to give a proximity.", "observed")
    only_distance = 1 << int(mujoco.mjtRayDataField.mjRAYDATA_DIST)
    for sensor in sensors:
        if not model.sensor_cutoff[sensor] or model.sensor_intprm[sensor, 0] != only_distance:
            raise TaskError(
                f"To observe proximity, the rangefinder {names.name('sensor', sensor)} needs a "
                "cutoff, which is its range, and no data but the distance.",
                "observed",
            )
    ranges = np.repeat(model.sensor_cutoff[sensors], model.sensor_dim[sensors])
    return names.sensordata_of(sensors.tolist()), ranges


def velocity_of(model: Any, fields: Fields, body: int) -> tuple[Any, Any]:
    """Return the linear [3] and angular [3] velocity of a body's origin, in the world's frame."""
    angular, at_centre = fields["cvel"][..., body, :3], fields["cvel"][..., body, 3:]
    arm = fields["xpos"][..., body, :] - fields["subtree_com"][..., model.body_rootid[body], :]
    return at_centre + namespace(arm).cross(angular, arm), angular


def in_frame_of(fields: Fields, body: int, vector: Any) -> Any:
    """Express a `vector` [3] of the world's frame in that of `body`."""
    rotation = fields["xmat"].reshape(*vector.shape[:-1], -1, 3, 3)[..., body, :, :]
    return (rotation * vector[..., None]).sum(-2)
