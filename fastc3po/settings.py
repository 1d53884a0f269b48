"""Every training setting, once: its default, its limits and its help text."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fastc3po import readers
from fastc3po.errors import InputError, suggest
from fastc3po.readers import choice, real, whole
from fastc3po.risk import Profile, Wang

DEFAULT_WORLDS = {"cpu": 256, "cuda": 4096}
MAX_EPISODES = 1_000_000

read_seed = whole(0, 2**31 - 1)
read_device = choice(("auto", "cpu", "cuda"))


def _read_engine(name: str, value: Any) -> str:
    from fastc3po_envs import ENGINES  # imports Gymnasium, which --help does not need

    return choice(ENGINES)(name, value)


def _setting(default: Any, read: readers.Reader, text: str, shown: str | None = None) -> Any:
    text = f"{text} (default: {default if shown is None else shown})"
    return field(default=default, metadata={"read": read, "help": text})


@dataclass(frozen=True)
class Settings:
    """How to train. `worlds` depends on the device, so the trainer fills it in."""

    engine: str = _setting("mjx", _read_engine, "Physics engine.")
    algo: str = _setting("c3po", choice(("c3po",)), "Learning algorithm.")
    risk: Profile = _setting(  # noqa: RUF009
        Wang(0.75), readers.profile, "Risk profile: neutral, wang:ETA or cvar:ALPHA."
    )
    tail: float = _setting(
        0.03, real(0, 0.5), "Share of ranks at a steep end of the profile that share one weight."
    )
    penalty: float = _setting(0.05, real(0, 1e6), "An outcome is reward - penalty × cost.")
    cost_limit: float = _setting(
        25.0, real(0, 1e9), "Cost per episode above which evaluation counts it as over the limit."
    )
    steps: int = _setting(
        10_000_000, whole(1, 10**12), "Control steps over all worlds, such as 10M or 1e7.", "10M"
    )
    worlds: int = _setting(
        DEFAULT_WORLDS["cpu"],
        whole(1, 10**9),
        "Worlds that step together.",
        "{cpu} on a CPU, {cuda} on a GPU".format(**DEFAULT_WORLDS),
    )
    window: int = _setting(32, whole(1, 100_000), "Steps of each world in one iteration.")
    seed: int = _setting(0, read_seed, "Seed of the layouts, the networks and the actions.")
    device: str = _setting("auto", read_device, "auto, cpu or cuda.")
    hidden: tuple[int, ...] = _setting(
        (128, 128), readers.layer_widths, "Layer widths of both networks.", "128,128"
    )
    initial_log_std: float = _setting(-0.5, real(-5, 2), "Log of the first action noise.")
    policy_lr: float = _setting(
        1e-3, real(0, 1, above=True), "The policy's first learning rate; it falls linearly."
    )
    value_lr: float = _setting(
        1e-3, real(0, 1, above=True), "The value network's first learning rate; it falls linearly."
    )
    epochs: int = _setting(4, whole(1, 1000), "Passes over each batch.")
    minibatches: int = _setting(16, whole(1, 65_536), "Gradient steps in each pass.")
    clip: float = _setting(0.2, real(0, 0.99, above=True), "Epsilon of the clipped objective.")
    kl_stop: float = _setting(
        0.03, real(0, 1e6, above=True), "Mean KL divergence that ends the policy's passes."
    )
    max_grad_norm: float = _setting(
        1.0, real(0, 1e9, above=True), "Largest gradient norm of each network."
    )
    gamma: float = _setting(0.99, real(0, 1), "Discount per step.")
    lam: float = _setting(0.95, real(0, 1), "Lambda of the advantage estimate.")

    @property
    def batch_steps(self) -> int:
        return self.worlds * self.window

    @property
    def iterations(self) -> int:
        return -(-self.steps // self.batch_steps)


def read_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, checked and converted, as arguments for `Settings`. None means not given."""
    known = {setting.name: setting.metadata["read"] for setting in fields(Settings)}
    for name in given:
        if name not in known:
            raise InputError(f"Unknown setting {name!r}. {suggest(name, known)}")
    return {name: known[name](name, value) for name, value in given.items() if value is not None}
