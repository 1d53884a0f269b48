"""The parts of the lite engine, against MuJoCo, a float64 oracle and geometry by hand."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial.transform import Rotation

from fastc3po_envs import Objects, Task, make
from fastc3po_envs.layout import read_layout
from fastc3po_envs.lite import solver
from fastc3po_envs.lite.collide import Block, collide, gap, gap_to_column
from fastc3po_envs.lite.engine import LiteEngine
from fastc3po_envs.lite.frames import Vector, free_frame
from fastc3po_envs.lite.robots import Car, Point
from fastc3po_envs.physics.mjx import _build_model
from fastc3po_envs.physics.state import Motion
from fastc3po_envs.worlds import Worlds
from tests.envs.worlds import parked, run


def test_a_tumbling_car_moves_as_in_mujoco():
    task, random = Task(robot="car", mass_scale=2), np.random.default_rng(0)
    model, car = _build_model(task, 0), Car(task)
    data = mujoco.MjData(model)
    data.qvel[:], data.qfrc_applied[6:8] = 3 * random.normal(size=11), [0.02, -0.01]
    position = np.delete(data.qpos, [7, 8])
    motion = Motion(*(jnp.asarray(x)[:, None] for x in (position, data.qvel, data.qacc)))

    def step(_, motion):
        force = car.forces(motion, jnp.array([[1.0], [-0.01]]))
        return car.integrate(motion._replace(acceleration=np.linalg.inv(car.mass) @ force))

    with jax.default_matmul_precision("float32"):
        motion = jax.lax.fori_loop(0, 50, step, motion)
    mujoco.mj_step(model, data, 50)
    np.testing.assert_allclose(motion.position[:, 0], np.delete(data.qpos, [7, 8]), atol=1e-4)
    np.testing.assert_allclose(motion.velocity[3:8, 0], data.qvel[3:8], atol=1e-3)


@pytest.mark.parametrize(("name", "robot"), [("point", Point), ("car", Car)])
def test_each_link_gives_way_as_in_mujoco(name, robot):
    task = Task(robot=name)
    weights = _build_model(task, 0).body_invweight0[1:, 0]
    links = ("chassis", "left", "right", "caster")[: len(weights)]
    np.testing.assert_allclose([robot(task).compliance[link] for link in links], weights, rtol=1e-6)


def test_the_solver_finds_the_minimum(monkeypatch):
    monkeypatch.setattr(solver, "_TOLERANCE", 1e-3)
    monkeypatch.setattr(solver, "_MOST_ITERATIONS", 30)
    random, worlds, friction = np.random.default_rng(0), 8, 0.7
    root, jacobian = random.normal(size=(5, 5)), random.normal(size=(3, 4, 5, worlds))
    mass, force = root @ root.T + np.eye(5), 30 * random.normal(size=(5, worlds))
    velocity = 0.1 * random.normal(size=(5, worlds))
    distance = np.array([[-0.002], [-0.005], [-0.01], [0.01]]).repeat(worlds, 1)
    last_slack = random.integers(-1, 2, (solver.EDGES, 4, worlds)).astype(float)
    contacts = [solver.Contacts(distance, [jacobian], np.full((4, worlds), 0.1))]
    found, _ = jax.jit(solver.solve, static_argnums=4)(
        mass[..., None], force, velocity, contacts, friction, 0 * force, last_slack
    )

    for world in range(worlds):  # The dual problem is a non-negative least-squares one.
        normal, first, second = jacobian[:, :3, :, world]
        leaning = [normal + sign * friction * each for each in (first, second) for sign in (1, -1)]
        edges = np.vstack(leaning + 6 * [normal])
        spring = np.tile(distance[:3, world], 10) / (0.95 * 0.02**2)
        reference = -2 / (0.95 * 0.02) * edges @ velocity[:, world] - spring
        softness = 2 * friction**2 * (1 + friction**2) / (19 * 0.1)
        free, response = (np.linalg.solve(mass, each) for each in (force[:, world], edges.T))
        factor = np.linalg.cholesky(edges @ response + softness * np.eye(30))
        pushes, _ = nnls(factor.T, np.linalg.solve(factor, reference - edges @ free))
        assert pushes.any()
        np.testing.assert_allclose(found[:, world], free + response @ pushes, atol=0.01)


def block(centre, half=(0, 0, 0), radius=0.0, turn=(0, 0, 0)):
    quaternion = Rotation.from_rotvec(turn).as_quat(scalar_first=True)
    return Block(free_frame(np.array([*centre, *quaternion])), Vector(*half), radius)


CUBE = (0.1, 0.1, 0.1)
ROOT_HALF = np.sqrt(0.5)


@pytest.mark.parametrize(
    ("other", "kind", "distance", "point", "normal", "points"),
    [
        (block((0.19, 0.05, 0), radius=0.1), "ball", -0.01, (0.095, 0.05, 0), (1, 0, 0), 1),
        (
            block((0.16, 0.16, 5), radius=0.1),
            "column",
            0.06 / ROOT_HALF - 0.1,
            (0.13 - 0.05 * ROOT_HALF, 0.13 - 0.05 * ROOT_HALF, 0),
            (ROOT_HALF, ROOT_HALF, 0),
            1,
        ),
        (block((0, -0.19, 0.1), CUBE), "box", -0.005, (0, -0.09, 0.05), (0, -1, 0), 4),
        (
            block((0.09 + 0.1 / ROOT_HALF, 0.02, 0), CUBE, turn=(0, 0, np.pi / 4)),
            "box",
            -0.005,
            (0.09, 0.02, 0),
            (1, 0, 0),
            2,
        ),
    ],
)
def test_a_contact_with_a_cube(other, kind, distance, point, normal, points):
    cube = block((0, 0, 0), CUBE)
    touch = collide(cube, other, kind == "column", kind == "box")
    assert touch.distance == pytest.approx(distance, abs=1e-6) and touch.points == points
    np.testing.assert_allclose(touch.point, point, atol=1e-5)
    np.testing.assert_allclose(touch.normal, normal, atol=1e-5)
    depth = distance * (2 if kind == "box" else 1)
    measure = gap_to_column if kind == "column" else gap
    assert measure(cube, other) == pytest.approx(depth, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["point", "car"])
def test_a_task_with_every_kind_of_object_plays_as_on_mjx(robot):
    one = Objects(1, size=0.15)
    task = Task(robot=robot, goal="push", vases=one, pillars=one, gremlins=one, friction_scale=0.6)
    random, count = np.random.default_rng(0), 48
    layouts = [
        parked(task, **{kind: [[0.7, y, yaw][: 2 if kind == "pillars" else 3]]})
        for kind in ("vases", "pillars", "gremlins")
        for y, yaw in random.uniform(-0.2, 0.1, (count // 3, 2))
    ]
    totals = []
    for engine in ("lite", "mjx"):
        worlds = Worlds(make(task, engine), count)
        worlds.reset(0, layouts=layouts)
        moved = run(worlds, [1, 0 if robot == "point" else 1], 80)
        assert not moved.diverged.any()
        totals.append(moved.costs.sum(axis=(0, 1)))
    assert totals[1].all()
    np.testing.assert_allclose(*totals, rtol=0.25)


@pytest.mark.parametrize("vases", [0, 2])
def test_each_object_gets_its_own_gap(vases):
    task = Task(pillars=Objects(count=2, size=0.2), vases=Objects(count=vases, size=0.1))
    layout = parked(task, pillars=[[0, 0.299], [-0.301, 0]])
    if vases:
        layout["vases"][1] = [0, -0.199, 0]
    engine = LiteEngine(task)
    touching = jax.jit(lambda given: engine.read(engine.place(given)).touching)
    found = touching(read_layout(task, layout))
    assert found["pillars"].tolist() == [True, False]
    assert not vases or found["vases"].tolist() == [False, True]
