"""Tests a robot's commands, goals, named costs and randomisation against closed forms."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy.stats import kstest

from fastc3po_envs import Locomotion, TaskError, load_task
from fastc3po_envs.locomotion.mujoco_worlds import MujocoWorlds
from fastc3po_envs.worlds import open_worlds
from tests.envs.robots import PUCK, SCAMPER, WAREHOUSE, puck
from tests.envs.test_locomotion_engines import assert_twins

# The puck, with a mocap marker and a wall that it touches once it has moved 0.05 m.
WALLED = PUCK.replace('<geom size="0.1"', '<geom name="shell" size="0.1"').replace(
    "</worldbody>",
    """<geom name="wall" type="box" pos="0.25 0 1" size="0.1 1 1" solref="-10000 0"/>
    <body name="marker" mocap="true"/></worldbody>""",
)
ARM = """<mujoco>
  <compiler angle="radian"/><option timestep="0.002" gravity="0 0 0"/>
  <worldbody><body name="arm" pos="0 0 1">
    <joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1000"/>
    <body><joint name="elbow" range="-2 2"/><geom size="0.1" mass="5"/></body>
  </body></worldbody>
  <actuator><motor joint="elbow" gear="2" ctrlrange="-1.5 1.5"/></actuator>
  <keyframe><key name="home" qpos="0 0.5"/></keyframe>
</mujoco>"""


def started(task, count=1, seed=0):
    worlds = MujocoWorlds(task, count, np.float64)
    return worlds, worlds.reset(seed)


def push(worlds, *forces):
    """Return the transitions of one step for each force, which every world applies."""
    return [worlds.step(np.full((worlds.count, 1), force)) for force in forces]


def test_each_episode_draws_a_command_that_it_observes_and_is_paid_for_following(tmp_path):
    command = {"x": [0.2, 1], "yaw": [-1, 1], "tolerance": 0.7}
    task = puck(tmp_path, command=command, observed=["linear_velocity"], reset_noise=0)
    worlds, obs = started(task, 500)
    x, y, yaw = obs[:, 3:].T
    assert kstest(x, "uniform", (0.2, 0.8)).pvalue > 0.01 and not y.any()
    assert kstest(yaw, "uniform", (-1, 2)).pvalue > 0.01
    _, coasting = push(worlds, 2, 0)  # 2 N on 1 kg for 0.05 s
    np.testing.assert_allclose(coasting.obs, np.c_[np.tile([0.1, 0, 0], (500, 1)), obs[:, 3:]])
    expected = np.exp(-(((x - 0.1) / 0.7) ** 2)) + 0.5 * np.exp(-((yaw / 0.7) ** 2))
    np.testing.assert_allclose(coasting.reward, expected)


@pytest.mark.parametrize("engine", ["mujoco", "mjx"])
def test_a_robot_with_no_limbs_observes_the_default_parts_that_it_has(tmp_path, engine):
    sled = "".join(x for x in PUCK.splitlines() if 'name="y"' not in x and 'name="z"' not in x)
    commanded = [0, 0, -1, 0.1, 0, 0, 0, 0, 0, 1, 0, 0]  # gravity, two velocities, the command
    for keys, expected in (({}, [0.1]), ({"command": {"x": 1}}, commanded)):
        worlds = open_worlds(puck(tmp_path, sled, reset_noise=0, **keys), engine, 1)
        worlds.reset(0)
        _, coasting = push(worlds, 2, 0)  # 2 N on 1 kg for 0.05 s
        np.testing.assert_allclose(coasting.obs[0], expected, atol=1e-6)
    with pytest.raises(TaskError, match="no qpos to observe"):
        started(puck(tmp_path, sled, observed=["qpos"]))


def test_velocities_and_gravity_are_in_the_bodys_own_frame():
    task = dataclasses.replace(
        load_task("AntVelocity"), observed=["gravity", "linear_velocity", "angular_velocity"]
    )
    model, draws = task.rules.model, np.random.default_rng(0)
    data, velocity, down = mujoco.MjData(model), np.zeros(6), np.zeros(3)
    data.qpos[3:7], data.qvel[:] = np.array([4, 2, -2, 1]) / 5, draws.normal(size=model.nv)
    obs = MujocoWorlds(task, 1, np.float64).reset(
        0, layouts=[{"qpos": data.qpos.copy(), "qvel": data.qvel.copy()}]
    )
    mujoco.mj_forward(model, data)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, 1, velocity, True)
    mujoco.mju_rotVecQuat(down, [0, 0, -1], data.qpos[3:7] * [1, -1, -1, -1])
    np.testing.assert_allclose(obs[0], [*down, *velocity[3:], *velocity[:3]], atol=1e-9)


def test_each_named_cost_has_its_own_threshold_and_distance(tmp_path):
    costs = {"fast": {"speed": 0.15}, "effort": {"torque": 1.5}, "slide": {"joint_speed": 0.12}}
    task = puck(tmp_path, costs=costs, reset_noise=0)
    assert task.cost_sources == ("cost_effort", "cost_fast", "cost_slide")
    worlds, _ = started(task)
    [first] = push(worlds, 1)  # It reaches 0.05 m/s. One physics step earlier, its mean was 0.02.
    np.testing.assert_allclose(
        worlds.distances(), [[1 - 1 / 1.5, 1 - 0.02 / 0.15, 1 - 0.05 / 0.12]]
    )
    steps = [first, *push(worlds, 2, 1, -1)]
    assert [each.costs[0].tolist() for each in steps] == [
        [0, 0, 0],
        [1, 0, 1],
        [0, 1, 1],
        [0, 1, 1],
    ]
    assert [each.cost[0] for each in steps] == [0, 2, 2, 2]


def test_a_contact_that_is_over_before_the_step_ends_still_costs(tmp_path):
    costs = {"bump": {"contact": "shell", "against": "wall"}}
    task = puck(tmp_path, WALLED, costs=costs, physics_steps=50, timestep=0.005)
    worlds = MujocoWorlds(task, 2)
    worlds.reset(0, layouts=[{"qpos": [0, 0, 0], "qvel": [speed, 0, 0]} for speed in (1, 0.1)])
    [step] = push(worlds, 0)
    assert step.cost.tolist() == [1, 0]
    assert worlds.bodies()["qpos"][0, 0] < 0  # It has bounced well clear of the wall.


def test_mass_and_delay_are_drawn_for_each_episode(tmp_path):
    task = puck(tmp_path, mass_scale=[1, 3], action_delay=[0, 2], reset_noise=0, episode_steps=4)
    worlds, _ = started(task, 300)
    masses = []
    for _ in range(2):
        speeds = np.array([step.final_obs[:, 1] for step in push(worlds, 2, 0, 0, 0)])
        assert set((speeds == 0).sum(0)) == {0, 1, 2}
        masses.append(2 * 0.05 / speeds[-1])
    assert kstest(np.ravel(masses), "uniform", (1, 2)).pvalue > 0.01
    assert abs(np.corrcoef(masses)[0, 1]) < 0.2


def test_scaled_mass_and_friction_step_as_a_model_that_was_built_so(tmp_path):
    task = dataclasses.replace(load_task(SCAMPER), reset_noise=0, healthy_joints={})
    spec = mujoco.MjSpec.from_file(str(SCAMPER.with_suffix(".xml")))
    for geom in spec.geoms:
        geom.density, geom.mass, geom.friction = 2 * geom.density, 2 * geom.mass, geom.friction / 2
    model = spec.compile()
    data, draws = mujoco.MjData(model), np.random.default_rng(0)
    worlds, _ = started(dataclasses.replace(task, mass_scale=2, friction_scale=0.5))
    plain, _ = started(task)
    for _ in range(15):
        data.ctrl = draws.uniform(*task.action_limits)
        mujoco.mj_step(model, data, task.physics_steps)
        worlds.step(data.ctrl[None]), plain.step(data.ctrl[None])
    # The softness of a joint's limit and of a contact is scaled, and not computed again.
    np.testing.assert_allclose(worlds.bodies()["qpos"][0], data.qpos, atol=5e-3)
    assert abs(plain.bodies()["qpos"][0] - data.qpos).max() > 0.05


def test_observation_noise_has_each_parts_own_size(tmp_path):
    task = puck(tmp_path, observation_noise={"qvel": 0.3}, reset_noise=0)
    worlds, first = started(task, 400)
    second = push(worlds, 0)[0].obs
    assert not first[:, 0].any() and not second[:, 0].any()
    assert kstest((first - second)[:, 1:].ravel(), "norm", (0, 0.3 * 2**0.5)).pvalue > 0.01


def test_servos_hold_an_offset_from_the_keyframe_within_the_motors_torque(tmp_path):
    servos, costs = (
        {"stiffness": 20, "damping": 1},
        {"over": {"torque": 3.001}, "at": {"torque": 2.9}},
    )
    task = puck(tmp_path, ARM, servos=servos, action_scale=0.4, costs=costs, physics_steps=50)
    worlds, _ = started(task)
    steps = push(worlds, *[-1] * 10)
    assert task.action_limits == ([-1], [1])
    assert worlds.bodies()["qpos"][0, 1] == pytest.approx(0.5 - 0.4, abs=1e-3)
    assert steps[0].costs[0].tolist() == [1, 0]  # The servo asks for 8 N m, and the motor has 3.


def with_rangefinders(sensors):
    """Give the puck a ray ahead and one behind, with a wall 1 m ahead."""
    sites = '<site name="ahead" zaxis="1 0 0"/><site name="behind" zaxis="-1 0 0"/></body>'
    wall = '<geom type="box" pos="1.5 0 1" size="0.5 9 9"/>'
    text = PUCK.replace("</body>", sites + wall)
    return text.replace("</mujoco>", f"<sensor>{sensors}</sensor></mujoco>")


def test_proximity_rises_from_0_at_a_rangefinders_range_to_1(tmp_path):
    sensors = """<jointpos joint="x"/><rangefinder name="far" site="ahead" cutoff="4"/>
    <rangefinder name="near" site="ahead" cutoff="0.5"/><rangefinder site="behind" cutoff="4"/>"""
    task = puck(tmp_path, with_rangefinders(sensors), observed=["qvel", "proximity"], reset_noise=0)
    _, obs = started(task)
    np.testing.assert_allclose(obs[0, 3:], [1 - 1 / 4, 0, 0], atol=1e-6)
    observer = task.rules.observer
    assert observer.obstacle_channels == (3, 4, 5) and observer.channels[3] == "proximity[1]"
    assert observer.channel_names[3:5] == ["proximity:far", "proximity:near"]


@pytest.mark.parametrize(
    ("sensors", "cause"),
    [
        ('<jointpos joint="x"/>', "has no rangefinder"),
        ('<rangefinder name="eye" site="ahead"/>', "eye needs a cutoff"),
        ('<rangefinder site="ahead" cutoff="2" data="dist point"/>', "no data but the distance"),
    ],
)
def test_proximity_is_refused_without_a_range(tmp_path, sensors, cause):
    with pytest.raises(TaskError, match=cause):
        started(puck(tmp_path, with_rangefinders(sensors), observed=["proximity"]))


def test_the_warehouse_is_scattered_anew_and_pays_for_progress_and_goals():
    task = load_task(WAREHOUSE)
    worlds, obs = started(task, 64)
    still = worlds.step(np.zeros((64, 2)))
    bodies = worlds.bodies()
    places = np.concatenate([bodies["qpos"][:, None, :2], bodies["mocap_pos"][..., :2]], 1)
    gaps = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1) + 9 * np.eye(8)
    assert gaps.min() > 1.49 and abs(places).max() < 3.21 and places.std(0).min() > 1
    np.testing.assert_allclose(obs[:, -1], gaps[:, 0, 1], atol=0.01)
    proximity = obs[:, task.rules.observer.obstacle_channels]
    assert not still.cost.any() and 0 < proximity.max() < 0.6

    total, first_distance, met = np.zeros(64), still.obs[:, -1], np.zeros(64, bool)
    for _ in range(80):  # Turn towards the dock, and drive at it.
        ahead, left = obs[:, -3], obs[:, -2]
        step = worlds.step(6 * np.stack([ahead.clip(0) - left, ahead.clip(0) + left], 1))
        is_first, obs = worlds.goals_met() & ~met, step.obs
        total += step.reward * ~met
        # It ends less than a step inside the goal, and the next goal is a spacing away.
        np.testing.assert_allclose(
            total[is_first], (first_distance - 0.35 + 1)[is_first], atol=0.06
        )
        assert (obs[is_first, -1] > 1.49).all()
        met |= is_first
    assert 15 < met.sum() < 64  # Crates stop the others.


def with_functions(folder):
    def reset(key):
        target = jax.random.uniform(key, minval=-1, maxval=0)
        return {"target": target, "sum": 0.0, "bodies": {"marker": [target, 2]}, "joints": {"y": 3}}

    def reward(now):
        now.episode["sum"] += now.previous_action[0]
        return now.body("marker").pos[0] - now.episode["target"] + now.episode["sum"]

    def observe(now):
        marker, luck = now.body("marker").pos[:2], jax.random.uniform(now.key)
        return jnp.r_[marker, now.joint("y").qpos, now.step, luck]

    return puck(
        folder,
        WALLED.replace('size="0.1 1 1"', 'size="0.1 9 1"'),
        reset_function=reset,
        reward_function=reward,
        observation_function=observe,
        cost_function=lambda now: {"bump": now.touching("shell", "wall")},
        reset_noise=0,
        episode_steps=6,
    )


def test_functions_read_and_update_what_the_reset_function_drew(tmp_path):
    worlds, obs = started(with_functions(tmp_path), 200)
    assert kstest(obs[:, 0], "uniform", (-1, 1)).pvalue > 0.01 and (obs[:, 1:4] == [2, 3, 0]).all()
    steps = push(worlds, 2, 2, 1, 2, 2, 2, 1, 1)
    rewards = np.array([step.reward for step in steps])
    np.testing.assert_allclose(rewards.T, [[0, 2, 4, 5, 7, 9, 0, 1]] * 200, atol=1e-6)
    assert [step.obs[0, 3] for step in steps] == [1, 2, 3, 4, 5, 0, 1, 2]
    assert [step.cost[0] for step in steps] == [0, 0, 0, 0, 1, 1, 0, 0]
    assert (steps[4].obs[:, 0] == obs[:, 0]).all() and (steps[5].obs[:, 0] != obs[:, 0]).all()
    assert kstest(np.ravel([step.obs[:, 4] for step in steps]), "uniform").pvalue > 0.01


def test_both_engines_take_a_reset_function(tmp_path):
    assert_twins(with_functions(tmp_path), 8, 1e-4)


def test_both_engines_draw_and_charge_alike(tmp_path):
    costs = {"bump": {"contact": "shell"}, "effort": {"torque": 1.5}, "fast": {"speed": 0.1}}
    varied = {"mass_scale": [0.5, 2], "action_delay": [0, 1], "observation_noise": [0, 0.1]}
    text = WALLED.replace('pos="0.25 0 1"', 'pos="0.21 0 1"')
    keys = {"observed": ["gravity", "linear_velocity", "action"], "episode_steps": 8, **varied}
    task = puck(tmp_path, text, costs=costs, command={"x": [0, 1]}, **keys)
    assert assert_twins(task, 12, 1e-3).cost > 20


@pytest.mark.slow
def test_both_engines_run_the_warehouse_alike():
    task = dataclasses.replace(load_task(WAREHOUSE), episode_steps=4, goal_size=1.45)
    assert assert_twins(task, 6, 5e-3).truncated > 0


def test_a_snapshot_holds_the_scene_and_the_conditions():
    task = dataclasses.replace(load_task(WAREHOUSE), action_delay=[0, 2], observation_noise=0.1)
    (worlds, _), (later, _) = started(task, 4), started(task, 4, seed=1)
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 4, 2))
    for action in actions[:3]:
        worlds.step(action)
    later.restore(worlds.snapshot())
    for action in actions[3:]:
        np.testing.assert_array_equal(worlds.step(action).obs, later.step(action).obs)


def test_a_task_is_the_same_when_stored_and_read_again(tmp_path):
    servo = puck(tmp_path, ARM, servos={"stiffness": 2}, command={"yaw": 1}, action_delay=[1, 2])
    for task in (load_task(WAREHOUSE), servo):
        assert Locomotion.from_dict(task.to_dict(), folder=None) == task
        assert pickle.loads(pickle.dumps(task)) == task


SCATTER = {"bodies": "marker", "x": [-1, 1], "y": 0}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"costs": {"bump": {"contact": "shel"}}}, "shell"),
        ({"costs": {"bump": {"contact": "wall", "against": "wall"}}}, "can never touch"),
        ({"costs": {"effort": {"torque": 1, "joints": "y"}}}, "No actuator drives"),
        ({"costs": {"both": {"torque": 1, "speed": 1}}}, "exactly one of"),
        ({"costs": {"total": {"speed": 1}}}, "cannot be called 'total'"),
        ({"costs": {"speed": {"speed": 1}}, "speed_limit": 2}, "cannot have another"),
        ({"command": {"z": 1}}, "command.z"),
        ({"goal": "marker"}, "needs a .scatter"),
        ({"scatter": SCATTER | {"bodies": "puck"}}, "cannot be scattered"),
        ({"scatter": SCATTER | {"spacing": 5}}, "no room"),
        ({"servos": {"stiffness": 1}}, "a joint that has a range"),
        ({"reset_function": lambda key: 3}, "must return a dict"),
        ({"reset_function": lambda key: {"bodies": {"puck": [0, 0]}}}, "only a body with mocap"),
        ({"reward_function": lambda now: now.body("pock").pos[0]}, "puck"),
    ],
)
def test_a_key_that_cannot_work_is_refused_with_its_cause(tmp_path, keys, cause):
    with pytest.raises(TaskError, match=cause):
        open_worlds(puck(tmp_path, WALLED, **keys), "mujoco", 1)


def test_mjx_refuses_a_cylinder_that_its_rays_would_pass_through(tmp_path):
    text = WALLED.replace('type="box"', 'type="cylinder" contype="0" conaffinity="0"')
    text = text.replace("</body>", '<site name="eye"/></body>')
    text = text.replace("</mujoco>", '<sensor><rangefinder site="eye"/></sensor></mujoco>')
    with pytest.raises(TaskError, match="no rangefinder for a cylinder"):
        open_worlds(puck(tmp_path, text), "mjx", 1)
