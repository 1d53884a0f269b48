"""This module declares every shared setting once: its type, its range, its default and its help.

The defaults here are those of C3PO on Point tasks. `presets.py` has the exceptions, and
`scaling.py` fits a few to the run's size. A setting that only one algorithm reads is in its file.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from fastc3po.config import readers
from fastc3po.config.readers import by_cost, choice, real, whole
from fastc3po.errors import InputError, suggest
from fastc3po.imports import names_code
from fastc3po.risk import Neutral, Profile, Wang
from fastc3po.risk.limits import Levels, Limit, Risks, limits_of, settings_of, value_for

ALGORITHMS = (
    *("c3po", "ppo", "trpo", "c3po-lag", "ppo-lag", "trpo-lag", "cpo", "pid-lag", "focops"),
    *("cup", "p3o", "sac-lag", "td3-lag", "saute", "ppo-front"),
)
DEFAULT_CONSTRAINED_ALGORITHM = "ppo-front"  # where a limit is given, and no algorithm
UNNAMED_ALGORITHM = "custom-"  # and then a class's name, for one that was given as an object
MAX_EPISODES = 1_000_000
GYM_ENGINE, OWN_ENGINE = EXTERNAL_ENGINES = ("gymnasium", "own")
LIMIT_SETTINGS = ("cost_limit", "cost_risk", "max_cost")  # Giving one asks for a limit.
SPELLINGS = {"optimizer": "optimiser"}

read_seed = whole(0, 2**31 - 1)
read_seeds = readers.distinct(read_seed, 1000)


def _read_engine(name: str, value: Any) -> str:
    from fastc3po_envs.worlds import ALL_ENGINES  # imports Gymnasium, which --help does not need

    return choice(("auto", *ALL_ENGINES, *EXTERNAL_ENGINES))(name, value)


def _read_algo(name: str, value: Any) -> str:
    if names_code(value) or re.fullmatch(rf"{UNNAMED_ALGORITHM}\w+", str(value)):
        return value
    if not isinstance(value, str) or ":" in value:
        raise InputError(
            f"An {name} of your own is an Algorithm, or is given as MODULE:NAME, not {value!r}."
        )
    return choice(ALGORITHMS)(name, value)


@dataclass(frozen=True)
class ObjectiveSettings:
    """These settings say what training maximises."""

    algo: Annotated[str, _read_algo] = "c3po"
    """The algorithm: c3po, ppo, trpo, c3po-lag, ppo-lag, trpo-lag, cpo, pid-lag, focops, cup, p3o,
    sac-lag, td3-lag, saute, ppo-front or MODULE:NAME. With a cost limit, it is ppo-front."""
    risk: Annotated[Profile, readers.profile] = Wang(0.75)  # noqa: RUF009
    """The risk profile: neutral, wang:ETA, pow:ETA, cvar:ALPHA, cpt, cpt:reference=10 or
    MODULE:NAME. For all algorithms but c3po and c3po-lag, it is neutral."""
    penalty: Annotated[float, real(0, 1e6)] = 0.05
    """An outcome is reward - penalty × cost. Under a cost limit, it is 0."""
    penalty_range: Annotated[str, readers.span] = ""
    """LOW,HIGH trains one policy that takes any penalty between them as an input."""
    estimator: Literal["paper", "exact", "shaped"] = "shaped"
    """The policy gradient: the paper's rank weights, the exact gradient for a batch's outcomes, or
    shaped rewards, which give the gradient for whole episodes from short rollouts."""
    ladder: Literal["base", "utg", "gae", "tr"] = "tr"
    """c3po's variance reduction: a static baseline, utility-to-go, GAE, or clipped updates too."""
    tail: Annotated[float, real(0, 0.5)] = 0.03
    """The share of ranks, at a steep end of the risk profile, that have one common weight."""
    ease_in: Annotated[float, real(0, 0.9)] = 0.0
    """The penalty warm-up, as a share of the run. The penalty and the risk profile are off for its
    first half, and rise to their full size over its second."""


@dataclass(frozen=True)
class LimitSettings:
    """These settings give a limit on cost, and say how training keeps it."""

    cost_limit: Annotated[Levels, readers.cost_limit] = 25.0
    """The cost that an episode of the deployed policy may have. To limit sources of cost one by
    one, name them: hazards=10,vases=1."""
    cost_risk: Annotated[Risks, by_cost(readers.cost_risk)] = "neutral"
    """What is limited: neutral, the mean; cvar:0.1, the mean of the costliest tenth of episodes; or
    chance:0.1, which lets a tenth of episodes exceed the limit. It is for every limit, or by name:
    hazards=chance:0.1."""
    max_cost: Annotated[Levels, by_cost(real(0, 1e18))] = 0.0
    """The most that an episode can cost, for every limit or by name, or 0 for what the task knows.
    A mean or a tail can be certified only if that is known, and an episode that costs more voids
    the certificate."""
    safety_margin: Annotated[float, real(0, 1e6)] = 0.0
    """Training also charges for coming within this distance of a cost, in metres on Point and Car.
    Under a tight limit, it is on by default. Scores and certificates never count it."""
    overspeed_cost: Annotated[float, real(0, 1e6)] = 0.0
    """Training also charges this for a step at twice a robot's speed limit, and in proportion at
    other speeds over it. Scores and certificates never count it."""
    checks: Annotated[int, whole(0, 1000)] = 10
    """The periodic evaluations of the policy without noise, which correct training's estimate of
    its cost. With 0, the last policy is deployed whatever it costs."""
    limit_rule: Literal["relative", "paper"] = "relative"
    """How the multiplier moves: by the relative violation, which suits any unit of cost and any
    length of run, or as in the paper."""
    initial_multiplier: Annotated[float, real(1e-6, 100)] = 1.0
    """The Lagrange multiplier's first value."""
    multiplier_lr: Annotated[float, real(0, 10)] = 0.1
    """The multiplier's learning rate."""
    multiplier_gain: Annotated[float, real(0, 100)] = 4.0
    """The multiplier's proportional response to the relative violation."""


@dataclass(frozen=True)
class RunSettings:
    """These settings say how long and where a run trains, and what it records."""

    preset: Literal["default", "paper"] = "default"
    """With paper, training starts from the paper's hyperparameters."""
    steps: Annotated[int, whole(1, 10**12)] = 10_000_000
    """The environment steps in all worlds together, such as 10M or 1e7."""
    seed: Annotated[int, read_seed] = 0
    """The seed of the layouts, the networks and the actions."""
    engine: Annotated[str, _read_engine] = "auto"
    """The simulator: lite or mujoco, by the task, or mjx. auto takes lite for Point and Car."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train. auto takes a GPU if the engine can use it."""
    compile: Literal["auto", "on", "off"] = "auto"
    """Whether to use torch.compile and CUDA graphs."""
    init: Annotated[str, readers.folder] = ""
    """A run to fine-tune."""
    eval_every: Annotated[int, whole(0, 10**12)] = 0
    """The steps between evaluations during training, or 0 for none."""
    eval_episodes: Annotated[int, whole(1, MAX_EPISODES)] = 100
    """The episodes in each of those evaluations."""
    keep: Literal["last", "best", "all"] = "last"
    """Whether to keep the best policy too, or that of every checkpoint."""
    label: Annotated[str, readers.short_text] = ""
    """The run's name in reports."""
    tensorboard: bool = False
    """Also log to RUN/tensorboard."""
    wandb: Annotated[str, readers.project] = ""
    """Also log to this Weights & Biases project."""


@dataclass(frozen=True)
class BatchSettings:
    """These settings say what one iteration collects."""

    worlds: Annotated[int, whole(1, 10**9)] = 2048
    """The parallel environments. A steep risk profile may need more."""
    window: Annotated[int, whole(1, 100_000)] = 60
    """The rollout length: each world's steps in one iteration, rounded up to whole action repeats.
    Unless it is given, it shrinks to leave the run enough iterations: to 42 at 10M steps."""
    outcome: Literal["window", "episode"] = "window"
    """Whether a batch holds a window from each world, or whole episodes."""
    action_repeat: Annotated[int, whole(1, 100)] = 6
    """The steps for which training repeats each action. The trained policy acts at every step."""
    closed_loop: Annotated[float, real(0, 1)] = 0.2
    """The last share of a run, in which the policy acts at every step, as it will when deployed,
    and only its exploration noise is repeated."""
    least_batch: Annotated[int, whole(0, 10**9)] = 0
    """The fewest steps in a batch of whole episodes. Where episodes are short, each world plays
    several. On an external environment, it is up to 1,024."""


@dataclass(frozen=True)
class NetworkSettings:
    """These settings shape the policy and value networks."""

    hidden: Annotated[tuple[int, ...], readers.layer_widths] = (64, 64)
    """The widths of every network's hidden layers. From 30M steps, they are 128,128."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "silu"
    """The activation function."""
    mirror: bool = True
    """Whether the networks treat left and right alike. It needs a symmetric task."""
    normalise_observations: bool = True
    """Whether the networks read observations standardised by their running mean and variance."""
    lidar_power: Annotated[int, whole(1, 8)] = 4
    """The networks read obstacles' lidars to this power, so that near ones stand out."""
    initial_drive: Annotated[float, real(-1, 1)] = 0.2
    """A new policy's mean action ahead, so that the robot learns to drive forwards."""
    precision: Literal["mixed", "float32"] = "mixed"
    """With mixed, hidden layers train in bfloat16 on a CPU that is fast at it. The trained policy
    acts in float32."""
    scale_values: bool = False
    """Whether value networks adapt to the size of returns."""


@dataclass(frozen=True)
class NoiseSettings:
    """These settings control exploration."""

    initial_log_std: Annotated[float, real(-5, 2)] = -0.5
    """The log of the action noise's first standard deviation."""
    peak_noise: Annotated[float, real(0, 1000)] = 1.5
    """The standard deviation that the noise rises to and keeps until it is annealed. With 0, it is
    learnt instead of scheduled."""
    final_noise: Annotated[float, real(0, 1000)] = 0.4
    """The standard deviation that a scheduled noise is annealed to, or 0 for its first."""
    fade: Annotated[float, real(0, 1)] = 0.3
    """The last share of a run, over which the noise is annealed."""
    entropy: Annotated[float, real(0, 100)] = 0.0
    """The entropy bonus."""
    clipped_actions: bool = False
    """Whether an action beyond its bound has the probability of the whole tail."""
    bound_penalty: Annotated[float, real(0, 100)] = 0.02
    """The penalty on a mean action's squared distance beyond its bound. It keeps actions smooth."""
    clip_penalty: Annotated[float, real(0, 100)] = 0.0
    """The penalty on a mean action within two standard deviations of its bound, where samples
    would be clipped."""


@dataclass(frozen=True)
class UpdateSettings:
    """These settings control the gradient steps."""

    optimiser: Literal["muon", "adam"] = "muon"
    """Muon moves the hidden layers' matrices, and leaves the rest to Adam."""
    policy_lr: Annotated[float, real(0, 1, above=True)] = 0.007
    """The policy's first learning rate. Muon's is ten times this."""
    value_lr: Annotated[float, real(0, 1, above=True)] = 0.007
    """The value network's first learning rate."""
    anneal: bool = True
    """Whether the learning rates and --max-kl fall linearly to 0."""
    epochs: Annotated[int, whole(1, 1000)] = 1
    """The passes over each batch. Where many worlds or a short run leave under 7 actions in a
    window, there are 2, at lower learning rates."""
    minibatches: Annotated[int, whole(1, 65_536)] = 8
    """The gradient steps in each pass. A large batch or a short run gets more."""
    clip: Annotated[float, real(0, 0.99, above=True)] = 0.2
    """The epsilon of the clipped objective."""
    kl_stop: Annotated[float, real(0, 1e6, above=True)] = 0.03
    """The mean KL divergence at which the policy's passes stop."""
    max_kl: Annotated[float, real(0, 10, above=True)] = 0.01
    """The first KL bound of TRPO and CPO."""
    damping: Annotated[float, real(0, 1e3, above=True)] = 0.1
    """The damping of their Fisher matrix."""
    max_grad_norm: Annotated[float, real(0, 1e9, above=True)] = 1.0
    """The largest gradient norm of each network."""
    gamma: Annotated[float, real(0, 1)] = 0.993
    """The discount for one step of the simulator."""
    lam: Annotated[float, real(0, 1)] = 0.97
    """GAE's lambda for one step of the simulator."""
    bootstrap: bool = True
    """Whether an episode that is cut by its time limit is bootstrapped from the value network."""


GROUPS: dict[str, Any] = {
    "objective": ObjectiveSettings,
    "limit": LimitSettings,
    "run": RunSettings,
    "batch": BatchSettings,
    "networks": NetworkSettings,
    "noise": NoiseSettings,
    "update": UpdateSettings,
}


@dataclass(frozen=True)
class Settings(
    ObjectiveSettings,
    LimitSettings,
    RunSettings,
    BatchSettings,
    NetworkSettings,
    NoiseSettings,
    UpdateSettings,
):
    """Holds all of a run's settings side by side, as flags and config files name them."""

    own: Mapping[str, Any] = field(default_factory=dict)  # those that the algorithm declares

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """Make settings from checked values, in which the algorithm's own stand like any other."""
        own = {name: value for name, value in table.items() if name not in READERS}
        return cls(**{name: table[name] for name in table if name in READERS}, own=own)

    def as_table(self) -> dict[str, Any]:
        """Give the values as a config file holds them."""
        shared = {name: getattr(self, name) for name in READERS}
        return shared | {"risk": str(self.risk), "hidden": list(self.hidden), **self.own}

    @property
    def is_external(self) -> bool:
        """Whether the task is not built in, so that its units are unknown."""
        return self.engine in EXTERNAL_ENGINES

    @property
    def has_own_algorithm(self) -> bool:
        """Whether the algorithm is the user's code."""
        return self.algo not in ALGORITHMS

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The cost limits, each with its name and kind."""
        return limits_of(self.cost_limit, self.cost_risk)

    @property
    def target(self) -> float:
        """The level by which training steers the first limit. Each limit's parts have their own."""
        return self.limits[0].target

    @property
    def can_schedule_noise(self) -> bool:
        """Whether the noise may follow a schedule, and need not be learnt."""
        return not self.entropy and 0 < self.fade < 1

    @property
    def may_join_episodes(self) -> bool:
        """Whether a batch may hold several whole episodes of one world.

        The paper's estimators and lower stages take all of a world's rows for one outcome, and a
        built-in task's rollout lasts for one episode's time limit.
        """
        ranks_worlds = self.estimator != "shaped" and not isinstance(self.risk, Neutral)
        has_open_end = self.outcome == "episode" and self.is_external
        return has_open_end and not ranks_worlds and self.ladder in ("gae", "tr")

    @property
    def window_steps(self) -> int:
        """The rollout length, rounded up to whole action repeats."""
        return _round_up(self.window, self.action_repeat)

    @property
    def total_steps(self) -> int:
        """The run's steps, rounded up to whole batches where those have a fixed size."""
        if self.outcome == "episode":
            return self.steps
        return _round_up(self.steps, self.worlds * self.window_steps)


def _round_up(number: int, unit: int) -> int:
    return (number + unit - 1) // unit * unit


def _reader_for(annotation: Any) -> readers.Reader:
    if annotation is bool:
        return readers.switch
    if get_origin(annotation) is Literal:
        return choice(get_args(annotation))
    return get_args(annotation)[1]


READERS: dict[str, readers.Reader] = {
    setting.name: _reader_for(setting.type)
    for group in GROUPS.values()
    for setting in fields(group)
}
read_device = READERS["device"]


def setting_name(key: str) -> str:
    """Give our spelling of a `key` in a file."""
    name = key.lower().replace("-", "_")
    return SPELLINGS.get(name, name)


def read_settings(given: Mapping[str, Any], own: Collection[str] = ()) -> dict[str, Any]:
    """Check and convert the `given` values, for `Settings.of`. None means not given.

    The settings in `own` belong to algorithms, which check them later.
    """
    known = dict.fromkeys(sorted(own), readers.scalar) | READERS
    checked = {}
    for spelling, value in given.items():
        name = SPELLINGS.get(spelling, spelling)
        if name not in known:
            raise InputError(f"Unknown setting {name!r}. {suggest(name, known)}")
        if value is None:
            continue
        if name in checked:
            raise InputError(f"{name} is set twice, in two spellings.")
        checked[name] = known[name](name, value)
    return checked


def limits_over(
    usual: Sequence[Limit], levels: Levels | str | None, risks: Risks | None
) -> tuple[Limit, ...]:
    """Give the limits of `levels` and `risks`, which are the `usual` ones unless they are given."""
    given = read_settings({"cost_limit": levels, "cost_risk": risks})
    usual_levels, usual_risks = settings_of(usual)
    limits = limits_of(given.get("cost_limit", usual_levels), usual_risks)
    require_limited("cost_risk", given.get("cost_risk"), limits)
    return tuple(
        replace(limit, risk=value_for(limit.name, given.get("cost_risk")) or limit.risk)
        for limit in limits
    )


def require_limited(name: str, setting: Any, limits: Sequence[Limit]) -> None:
    """Refuse a `setting` by the names of costs, if it names one that has none of the `limits`."""
    names = [limit.name for limit in limits]
    for cost in setting if isinstance(setting, Mapping) else ():
        if cost not in names:
            raise InputError(
                f"{name} names {cost}, which has no limit. The limits are on: {', '.join(names)}."
            )
