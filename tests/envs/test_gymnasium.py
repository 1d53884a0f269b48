import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from fastc3po_envs import ENGINES, Objects, Task, TaskError, safety_gymnasium
from tests.envs.worlds import SLOW_ON_MJX, parked

THREE_STEPS = Task(hazards=Objects(1), episode_steps=3, reward_function=lambda events: 1.0)
ON_A_HAZARD = parked(THREE_STEPS, hazards=[[0, 0]], goal=[0.1, 0])
AHEAD = np.float32([1, 0])


@pytest.fixture(scope="module", params=ENGINES)
def single(request):
    return gymnasium.make("fastc3po/Task-v0", task=THREE_STEPS, engine=request.param)


def vector(**options):
    return gymnasium.make_vec("fastc3po/Task-v0", 2, task=THREE_STEPS, **options)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", ["PointGoal0", "CarButton2"])
@SLOW_ON_MJX
def test_gymnasiums_checker(name, engine):
    check_env(gymnasium.make(f"fastc3po/Safety{name}-v0", engine=engine).unwrapped)


def test_one_world_reports_cost_and_ends_on_its_final_observation(single):
    single.reset(options={"layout": ON_A_HAZARD})
    steps = [single.step(AHEAD) for _ in range(3)]
    assert steps[0][4] == {
        "cost": 1,
        "cost_hazards": 1,
        "goal_met": True,
        "diverged": False,
        "dropped_contacts": 0,
    }
    assert [step[1:4] for step in steps] == [(1, False, False)] * 2 + [(1, False, True)]
    assert steps[2][0][3] > steps[1][0][3] and steps[2][4]["cost"] == 1
    with pytest.raises(gymnasium.error.ResetNeeded):
        single.step(AHEAD)


def test_next_step_mode_waits_a_step_and_counts_whole_episodes(engine):
    worlds = RecordEpisodeStatistics(vector(engine=engine))
    worlds.reset(seed=0)
    obs, reward, _, truncated, infos = zip(
        *(worlds.step([AHEAD] * 2) for _ in range(8)), strict=True
    )
    assert np.array(reward)[:, 0].tolist() == [1, 1, 1, 0] * 2
    assert np.flatnonzero(np.array(truncated)[:, 0]).tolist() == [2, 6]
    assert [infos[i]["episode"]["r"].tolist() for i in (2, 6)] == [[3, 3]] * 2
    speeds = np.array(obs)[:, :, 3]
    np.testing.assert_allclose(speeds[4:], speeds[:4], atol=1e-3)
    assert speeds[2].all() and not speeds[3].any()


def test_same_step_mode_gives_the_final_observation_in_info():
    worlds = vector(autoreset_mode="SameStep", engine="lite")
    worlds.reset(seed=0, options={"layout": [ON_A_HAZARD, parked(THREE_STEPS)]})
    steps = [worlds.step([AHEAD] * 2) for _ in range(3)]
    obs, _, _, truncated, info = steps[-1]
    assert sum(step[1] for step in steps).tolist() == [3, 3] and truncated.all()
    assert info["cost"].tolist() == info["final_info"]["cost"].tolist() == [1, 0]
    assert info["final_obs"][0][3] > steps[1][0][0, 3] and obs[0, 3] == 0


def test_the_adapter_steps_with_six_values():
    env = safety_gymnasium.make(THREE_STEPS, engine="lite")
    env.reset(options={"layout": ON_A_HAZARD})
    first, second = env.step(AHEAD), env.step(AHEAD)
    assert first[1:5] == (1, 1, False, False) and first[5]["cost_sum"] == 1
    assert first[5]["goal_met"] and "goal_met" not in second[5]

    worlds = safety_gymnasium.vector.make(THREE_STEPS, num_envs=2, engine="lite")
    worlds.reset(options={"layout": ON_A_HAZARD})
    _, _, cost, _, truncated, info = [worlds.step([AHEAD] * 2) for _ in range(3)][-1]
    assert cost.tolist() == [1, 1] and truncated.all()
    assert info["final_observation"][1][3] > 0 and info["final_info"][1]["cost_sum"] == 1


def test_the_device_is_named_as_jax_names_it(single):
    assert single.unwrapped.device in (jax.devices()[0], jax.devices("cpu")[0])


def test_mistakes_are_named(single):
    single.reset(seed=0)
    with pytest.raises(ValueError, match=r"shape \(2,\), not \(3,\)"):
        single.unwrapped.step(np.zeros(3))
    with pytest.raises(ValueError, match="NaN"):
        single.unwrapped.step(np.full(2, np.nan))
    with pytest.raises(TaskError, match="Unknown option 'layuot'"):
        single.reset(options={"layuot": ON_A_HAZARD})
    with pytest.raises(TaskError, match="list of 2 dicts"):
        vector().reset(options={"layout": [ON_A_HAZARD]})
    with pytest.raises(TaskError, match="num_envs must be 1 to"):
        gymnasium.make_vec("fastc3po/SafetyPointGoal0-v0", 0)
    with pytest.raises(TaskError, match="fastc3po replay"):
        vector(render_mode="human")
