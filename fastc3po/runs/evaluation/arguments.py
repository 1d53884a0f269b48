"""From a command's arguments to a limit, an engine and a proving ground."""

from fastc3po.config.readers import choice, whole
from fastc3po.config.settings import MAX_EPISODES, read_device, read_settings
from fastc3po.devices import resolve_device
from fastc3po.errors import InputError
from fastc3po.risk.limits import Limit
from fastc3po.runs.evaluation.proving_ground import ProvingGround
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.worlds import AUTO

_DEAR_EPISODES = 400  # of a certificate, where each world is stepped alone


def limit_over(usual: Limit, level: float | None, risk: str | None) -> Limit:
    given = read_settings({"cost_limit": level, "cost_risk": risk})
    return Limit(given.get("cost_limit", usual.level), given.get("cost_risk", usual.risk))


def usual_episodes(task: TrainingTask, engine: str | None, limit: Limit) -> int:
    is_cheap = task.is_native and engine not in task.other_engines
    return limit.episodes(task.most_cost, task.has_dear_steps) if is_cheap else _DEAR_EPISODES


def choose_engine(
    task: TrainingTask, given: str | None, own: str, episodes: int, device: str
) -> str:
    engine = own if own in task.engines else AUTO
    if given is not None:
        engine = choice((AUTO, *task.engines, *task.other_engines))("engine", given)
    if engine in task.other_engines and device == "cuda":
        raise InputError(f"{engine} runs on the CPU only. Leave out --device cuda.")
    return task.engine_for(episodes, resolve_device(device)) if engine == AUTO else engine


def open_ground(
    task: TrainingTask,
    engine: str | None,
    episodes: int,
    device: str,
    progress: bool,
    own_engine: str = AUTO,
    own_worlds: int = 8,
) -> ProvingGround:
    episodes, device = whole(1, MAX_EPISODES)("episodes", episodes), read_device("device", device)
    engine = choose_engine(task, engine, own_engine, episodes, device)
    return ProvingGround(task, engine, resolve_device(device), episodes, own_worlds, progress)
