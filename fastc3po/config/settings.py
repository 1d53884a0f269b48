"""Every training setting, once: its default, its limits and its help text."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from fastc3po.config import readers
from fastc3po.config.readers import choice, real, switch, whole
from fastc3po.errors import InputError, suggest
from fastc3po.imports import names_code
from fastc3po.risk import Profile, Wang

ALGORITHMS: tuple[str, ...] = ("c3po", "ppo", "trpo", "c3po-lag", "ppo-lag", "trpo-lag", "cpo")
ALGORITHMS += ("pid-lag", "focops", "cup", "p3o")
MAX_EPISODES = 1_000_000
OUTSIDE_ENGINE = "gymnasium"
# Settings that format 1 lacks, and the values that its runs had in effect.
ADDED_SETTINGS = {
    "compile": "auto",
    "limit_rule": "paper",
    "label": "",
    "keep": "last",
    "entropy": 0.0,
    "activation": "tanh",
    "cost_risk": "neutral",
    "peak_noise": 0.0,
    "mirror": False,
    "lidar_power": 1,
    "ease_in": 0.0,
    "action_repeat": 1,
    "optimiser": "adam",
    "bound_penalty": 0.0,
    "initial_drive": 0.0,
    "final_noise": 0.0,
}
SPELLINGS = {"optimizer": "optimiser"}

read_seed = whole(0, 2**31 - 1)
read_device = choice(("auto", "cpu", "cuda"))
read_seeds = readers.distinct(read_seed, 1000)


def _read_engine(name: str, value: Any) -> str:
    from fastc3po_envs import ENGINES  # imports Gymnasium, which --help does not need

    return choice(("auto", *ENGINES, OUTSIDE_ENGINE))(name, value)


def _read_algo(name: str, value: Any) -> str:
    if names_code(value):
        return value
    if not isinstance(value, str) or ":" in value:
        raise InputError(f"An {name} of your own is given as MODULE:NAME, not {value!r}.")
    return choice(ALGORITHMS)(name, value)


def _setting(default: Any, read: readers.Reader, text: str, shown: str | None = None) -> Any:
    text = f"{text} (default: {default if shown is None else shown})"
    return field(default=default, metadata={"read": read, "help": text})


@dataclass(frozen=True)
class Settings:
    """How to train. These defaults are for our tasks; `runs/defaults.py` has the others."""

    preset: str = _setting(
        "default", choice(("default", "paper")), "Values to start from: default or paper."
    )
    engine: str = _setting(
        "auto", _read_engine, "lite, mjx, or auto: mjx for 256 or more worlds on a GPU, else lite."
    )
    algo: str = _setting("c3po", _read_algo, f"{', '.join(ALGORITHMS)} or MODULE:NAME.")
    risk: Profile = _setting(  # noqa: RUF009
        Wang(0.75),
        readers.profile,
        "neutral, wang:ETA, pow:ETA, cvar:ALPHA, cpt, cpt:reference=10 or MODULE:NAME.",
        "wang:0.75 for c3po and c3po-lag, else neutral",
    )
    outcome: str = _setting(
        "window",
        choice(("window", "episode")),
        "What a batch holds: a window from each world, or a whole episode.",
        "window; episode on outside environments",
    )
    estimator: str = _setting(
        "shaped",
        choice(("paper", "exact", "shaped")),
        "The paper's weights; J's exact gradient; or shaped: that of whole episodes, from windows.",
        "shaped; paper with --ladder base",
    )
    ladder: str = _setting(
        "tr", choice(("base", "utg", "gae", "tr")), "c3po's variance reduction: base, utg, gae, tr."
    )
    tail: float = _setting(
        0.03, real(0, 0.5), "Share of ranks at a steep end of the profile that share one weight."
    )
    penalty: float = _setting(
        0.05,
        real(0, 1e6),
        "An outcome is reward - penalty × cost.",
        "0.05; 0 if constrained",
    )
    ease_in: float = _setting(
        0.0,
        real(0, 0.9),
        "First share of an annealed run. The penalty and the risk profile are off for half of it, "
        "and then rise to their full size.",
        "0.7 on Push, without --init or a cost limit; else 0",
    )
    cost_limit: float = _setting(
        25.0, real(0, 1e9), "Mean cost per episode that constrained algorithms may spend."
    )
    cost_risk: str = _setting(
        "neutral",
        readers.cost_risk,
        "cvar:0.2 makes the limit bind the mean cost of the costliest fifth of episodes.",
    )
    steps: int = _setting(
        10_000_000, whole(1, 10**12), "Control steps over all worlds, such as 10M or 1e7.", "10M"
    )
    worlds: int = _setting(
        512,
        whole(1, 10**9),
        "Worlds that step together.",
        "512; more where the profile needs them",
    )
    window: int = _setting(
        64, whole(1, 100_000), "Steps of each world in one iteration, rounded up to whole holds."
    )
    action_repeat: int = _setting(
        4,
        whole(1, 100),
        "Steps for which training holds each action. The trained policy acts at every step.",
        "4; 1 under a cost limit, and outside",
    )
    seed: int = _setting(0, read_seed, "Seed of the layouts, the networks and the actions.")
    device: str = _setting("auto", read_device, "auto, cpu or cuda.")
    compile: str = _setting(
        "auto", choice(("auto", "on", "off")), "Fuse and capture iterations: auto, on or off."
    )
    init: str = _setting("", readers.folder, "A run whose networks to start from.", "none")
    eval_every: int = _setting(
        0, whole(0, 10**12), "Steps between evaluations during training.", "never"
    )
    eval_episodes: int = _setting(100, whole(1, MAX_EPISODES), "Episodes in each of those.")
    keep: str = _setting(
        "last", choice(("last", "best", "all")), "Also keep the best policy, or all that are saved."
    )
    label: str = _setting("", readers.short_text, "The variant's name in reports.", "none")
    tensorboard: bool = _setting(False, switch, "Also log to RUN/tensorboard.", "off")
    hidden: tuple[int, ...] = _setting(
        (64, 64), readers.layer_widths, "Layer widths of every network.", "64,64"
    )
    activation: str = _setting(
        "silu",
        choice(("tanh", "relu", "elu", "silu")),
        "Between layers: tanh, relu, elu or silu.",
        "silu; tanh outside",
    )
    mirror: bool = _setting(
        True,
        switch,
        "Whether the networks treat left and right alike.",
        "true on those of our tasks that are symmetric",
    )
    lidar_power: int = _setting(
        4,
        whole(1, 8),
        "The networks read obstacles' lidars to this power, so that near ones stand out.",
        "4; 1 outside",
    )
    initial_log_std: float = _setting(-0.5, real(-5, 2), "Log of the first action noise.")
    optimiser: str = _setting(
        "muon",
        choice(("muon", "adam")),
        "adam, or muon, which moves the hidden layers' matrices and leaves the rest to Adam.",
        "muon; adam outside",
    )
    initial_drive: float = _setting(
        0.2,
        real(-1, 1),
        "A new policy's mean action ahead, so that the robot learns to drive forwards.",
        "0.2; 0 outside",
    )
    policy_lr: float = _setting(
        3e-3, real(0, 1, above=True), "The policy's first learning rate. Muon's is ten times this."
    )
    value_lr: float = _setting(
        3e-3, real(0, 1, above=True), "The value network's first learning rate."
    )
    anneal: bool = _setting(
        True, switch, "Whether learning rates and max-kl fall linearly to 0.", "true"
    )
    fade: float = _setting(
        0.5,
        real(0, 1),
        "Last share of an annealed run, in which the action noise narrows.",
        "0.5; 0 outside",
    )
    peak_noise: float = _setting(
        1.2,
        real(0, 1000),
        "Set the action noise, which widens to this and stays until the fade. 0 learns it.",
        "1.2; 0 for trpo, trpo-lag, cpo, cup and p3o, with a task's own functions, and outside",
    )
    final_noise: float = _setting(
        0.25, real(0, 1000), "What a set noise fades to. 0 stands for its first size."
    )
    epochs: int = _setting(2, whole(1, 1000), "Passes over each batch.")
    minibatches: int = _setting(8, whole(1, 65_536), "Gradient steps in each pass.")
    clip: float = _setting(0.2, real(0, 0.99, above=True), "Epsilon of the clipped objective.")
    entropy: float = _setting(0.0, real(0, 100), "Bonus for the policy's entropy.")
    bound_penalty: float = _setting(
        0.02,
        real(0, 100),
        "Price of a mean action's squared distance past its limit, which keeps actions smooth.",
        "0.02; 0 outside",
    )
    kl_stop: float = _setting(
        0.03, real(0, 1e6, above=True), "Mean KL divergence that ends the policy's passes."
    )
    max_grad_norm: float = _setting(
        1.0, real(0, 1e9, above=True), "Largest gradient norm of each network."
    )
    gamma: float = _setting(
        0.995, real(0, 1), "Discount per step of the simulator.", "0.995; 0.98 outside"
    )
    lam: float = _setting(
        0.97, real(0, 1), "Lambda of the advantage estimate, per step.", "0.97; 0.9 outside"
    )
    bootstrap: bool = _setting(True, switch, "Whether value continues past a time limit.", "true")
    scale_values: bool = _setting(
        False, switch, "Whether value networks adapt to the size of returns.", "false; true outside"
    )
    clipped_actions: bool = _setting(
        False, switch, "Whether an action past its limit is scored by the tail's mass.", "false"
    )
    max_kl: float = _setting(0.01, real(0, 10, above=True), "TRPO's and CPO's first KL bound.")
    damping: float = _setting(0.1, real(0, 1e3, above=True), "Added to their Fisher matrix.")
    limit_rule: str = _setting(
        "relative",
        choice(("relative", "paper")),
        "How a cost limit is kept: relative, in any unit and run length, or as in the paper.",
    )
    initial_multiplier: float = _setting(
        1.0, real(1e-6, 100), "The Lagrange multiplier's first value."
    )
    multiplier_lr: float = _setting(0.1, real(0, 10), "Its learning rate.")
    multiplier_gain: float = _setting(
        4.0, real(0, 100), "Its immediate response to the relative excess of cost."
    )

    own: Mapping[str, Any] = field(default_factory=dict)  # those that the algorithm declares

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """From checked values, among which the algorithm's own stand like any other."""
        own = {name: value for name, value in table.items() if name not in READERS}
        return cls(**{name: table[name] for name in table if name in READERS}, own=own)

    def as_table(self) -> dict[str, Any]:
        """As a file holds them."""
        shared = {name: getattr(self, name) for name in READERS}
        return shared | {"risk": str(self.risk), "hidden": list(self.hidden), **self.own}

    @property
    def cost_tail_share(self) -> float:
        """Of episodes, the costliest share whose mean the limit binds."""
        return float(self.cost_risk.partition(":")[2] or 1)

    @property
    def window_steps(self) -> int:
        """`window`, rounded up to whole holds of an action."""
        return -(-self.window // self.action_repeat) * self.action_repeat

    @property
    def total_steps(self) -> int:
        """`steps`, rounded up to whole batches where those have a fixed size."""
        batch = self.worlds * self.window_steps if self.outcome == "window" else 1
        return -(-self.steps // batch) * batch


READERS: dict[str, readers.Reader] = {
    setting.name: setting.metadata["read"] for setting in fields(Settings) if setting.metadata
}


def setting_name(key: str) -> str:
    """Our spelling of a `key` in a file."""
    name = key.lower().replace("-", "_")
    return SPELLINGS.get(name, name)


def _respelt(given: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(given)
    for other, name in SPELLINGS.items():
        if (value := values.pop(other, None)) is not None:
            if values.get(name) is not None:
                raise InputError(f"{name} is set twice, once as {other}.")
            values[name] = value
    return values


def read_settings(given: Mapping[str, Any], own: Collection[str] = ()) -> dict[str, Any]:
    """`given`, checked and converted, for `Settings.of`. None means not given.

    Of the settings in `own`, only the algorithm that declares them knows the limits.
    """
    known = dict.fromkeys(sorted(own), readers.scalar) | READERS
    given = _respelt(given)
    for name in given:
        if name not in known:
            raise InputError(f"Unknown setting {name!r}. {suggest(name, known)}")
    return {name: known[name](name, value) for name, value in given.items() if value is not None}
