"""What differs between engines: how forces and contacts become motion."""

from typing import NamedTuple, Protocol

from jax import Array

from fastc3po_envs.physics.contacts import Contacts
from fastc3po_envs.physics.state import Motion


class Loads(NamedTuple):
    """What acts on a scene with S slots, besides gravity, damping and contacts."""

    motors: Array  # [V], on the robot
    inertia: Array  # [S, 6], of the body in each slot
    added_inertia: Array  # [S, 6], from a weld
    forces: Array  # [S, 6], from a weld


class Dynamics(Protocol):
    def step(
        self, robot: Motion, slots: Motion, loads: Loads, contacts: Contacts | None
    ) -> tuple[Motion, Motion]:
        """One physics step. The accelerations are those found at its start."""
