"""The reference's pseudo-lidar, in which nothing occludes."""

import math

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined, single
from fastc3po_envs.lite.backend.lanes import LANES, Real, least, load, most, put, root, select
from fastc3po_envs.lite.records import BUTTONS, NONE, Scene
from fastc3po_envs.lite.vectors import axes_of, dot, vector
from fastc3po_envs.rules import ARCTAN
from fastc3po_envs.task import LIDAR_BINS

_ARCTAN = single(ARCTAN * LIDAR_BINS / (2 * math.pi))  # In bins.
_QUARTER, _HALF, _WHOLE = single(np.array([1 / 4, 1 / 2, 1]) * LIDAR_BINS)


@compiled
def read_lidars(scene: Scene, obs: np.ndarray) -> None:
    """Fill `obs` [D] past its sensors. Objects count as lying on the floor."""
    model, things, seen = scene.model, scene.things, scene.tally.places
    fade = model.lidar_fade
    position, axes = vector(things[0].centre), axes_of(things[0].quaternion)
    for index in range(len(things)):
        seen[0, index], seen[1, index] = things[index].centre[0], things[index].centre[1]
    for channel in range(model.sensors, len(obs)):
        obs[channel] = 0.0
    for first in range(0, len(things), LANES):
        xs, ys = seen[0, first:], seen[1, first:]
        offset = (load(xs) - position[0], load(ys) - position[1], -position[2])
        x, y = dot(offset, axes[0]), dot(offset, axes[1])
        put(xs, 1.0 - root(x * x + y * y) * fade)
        put(ys, _bearing(x, y))

    hidden = model.kinds[BUTTONS].end if scene.world.button_timer else 1
    for index in range(hidden, len(things)):
        first, reading = model.kinds[model.kind_of[index]].lidar, seen[0, index]
        if first == NONE:
            continue
        # A bin reads in full inside itself, and fades out across each of its neighbours.
        whole = np.int32(seen[1, index])
        past = seen[1, index] - np.float32(whole)
        _raise_to(obs, first + (whole - 1) % LIDAR_BINS, reading * (1.0 - past))
        _raise_to(obs, first + whole % LIDAR_BINS, reading)
        _raise_to(obs, first + (whole + 1) % LIDAR_BINS, reading * past)


@inlined
def _raise_to(obs: np.ndarray, channel: int, reading: float) -> None:
    obs[channel] = max(obs[channel], reading)


@inlined
def _bearing(x: Real, y: Real) -> Real:
    """Anticlockwise from +x, in bins."""
    slope = least(abs(x), abs(y)) / (most(abs(x), abs(y)) + 1e-30)
    series = 0.0
    for term in _ARCTAN:
        series = series * (slope * slope) + term
    angle = slope * series
    angle = select(abs(y) > abs(x), _QUARTER - angle, angle)
    angle = select(x < 0.0, _HALF - angle, angle)
    return select(y < 0.0, _WHOLE - angle, angle)
