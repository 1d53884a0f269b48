"""The mass, friction and action noise of an episode, where the task gives ranges."""

from fastc3po_envs.lite.backend.jit import compiled, inlined
from fastc3po_envs.lite.backend.lanes import load, put
from fastc3po_envs.lite.records import AGENT, GREMLINS, JOINTS, Record
from fastc3po_envs.lite.rules.threefry import Key, fold_in, key_of, uniform
from fastc3po_envs.rules import CONDITIONS_STREAM

_MASS, _FRICTION, _ACTION_NOISE = range(3)


@compiled
def set_conditions(lowest: Record, model: Record, world: Record) -> None:
    """Make `model` that of the world's episode. `lowest` is at the low end of each range."""
    key = fold_in(key_of(world.key), CONDITIONS_STREAM)
    mass = _draw(lowest, key, _MASS) / lowest.ranges[_MASS, 0]
    friction = _draw(lowest, key, _FRICTION) / lowest.ranges[_FRICTION, 0]
    model.action_noise = _draw(lowest, key, _ACTION_NOISE)

    robot, lightest = model.robot, lowest.robot
    robot.mass = mass * lightest.mass
    for axis in range(3):
        model.floor_friction[axis] = friction * lowest.floor_friction[axis]
        robot.first_moment[axis] = mass * lightest.first_moment[axis]
        for other in range(3):
            robot.inertia[axis, other] = mass * lightest.inertia[axis, other]
        for part in range(model.kinds[GREMLINS].end_part):
            model.parts[part].friction[axis] = friction * lowest.parts[part].friction[axis]
    for rate in range(robot.rate_count):
        put(robot.masses[rate], mass * load(lightest.masses[rate]))
    for joint in range(JOINTS):
        robot.joint_inertia[joint] = mass * lightest.joint_inertia[joint]
    for part in range(model.kinds[AGENT].end_part):
        model.parts[part].compliance = lowest.parts[part].compliance / mass
    for slide in range(2):  # Point's drag. Car has none here.
        robot.damping[slide] = friction * lightest.damping[slide]
    _set_inverses(robot, lightest, 1.0 / mass, robot.rate_count, model.time_step)


@inlined
def _draw(model: Record, key: Key, condition: int) -> float:
    low, high = model.ranges[condition, 0], model.ranges[condition, 1]
    return low + (high - low) * uniform(key, condition)


@inlined
def _set_inverses(robot: Record, lightest: Record, ease: float, rates: int, step: float) -> None:
    """The stepping is the inverse of 1 / step + damping × inverse mass, here taken in place."""
    matrix = robot.stepping
    for row in range(rates):
        for column in range(rates):
            robot.inverse_mass[row, column] = ease * lightest.inverse_mass[row, column]
            matrix[row, column] = robot.damping[row] * robot.inverse_mass[row, column]
        matrix[row, row] += 1.0 / step
    for pivot in range(rates):
        inverse, matrix[pivot, pivot] = 1.0 / matrix[pivot, pivot], 1.0
        for column in range(rates):
            matrix[pivot, column] *= inverse
        for row in range(rates):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(rates):
                    matrix[row, column] -= factor * matrix[pivot, column]
