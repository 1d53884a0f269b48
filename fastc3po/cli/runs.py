"""The commands that act on one run."""

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields, make_dataclass
from typing import Annotated, Any

import tyro

import fastc3po
from fastc3po.cli.options import RunArgument, option
from fastc3po.config.settings import SPELLINGS, Settings

Checkpoint = Annotated[
    str, tyro.conf.arg(metavar="WHICH", help="last, or one that --keep kept: best or a step.")
]


@dataclass
class _TrainPaths:
    task: Annotated[tyro.conf.Positional[str | None], option("TASK")] = None
    """A name such as PointGoal1, a task file, a Gymnasium id, or MODULE:NAME."""
    out: Annotated[str | None, option("RUN")] = None
    """The new run folder. (default: under runs/, by task, seed and time)"""
    seeds: Annotated[str | None, option("0,1,2")] = None
    """Train a run for each seed, side by side, in OUT/seed-N."""
    config: Annotated[str | None, option("FILE.toml")] = None
    """Settings to start from, such as another run's config.toml. Flags override them."""

    def __call__(self, **own: Any) -> int:
        # A flag that is off was not given, and so does not override the file.
        result = fastc3po.train(**{k: v for k, v in vars(self).items() if v is not False} | own)
        if not isinstance(result, list):
            return _saved(result)
        folder = shlex.quote(str(result[0].path.parent))
        print(f"Saved. Compare them with: fastc3po report {folder} --episodes 1000")
        return 0


def _flag(setting: Field[Any]) -> tuple[str, Any, Any]:
    text = setting.metadata["help"]
    if setting.name == "tensorboard":
        return setting.name, Annotated[bool, option("", text)], field(default=False)
    metavar = "true|false" if isinstance(setting.default, bool) else setting.name.upper()
    aliases = tuple(f"--{other}" for other, name in SPELLINGS.items() if name == setting.name)
    return setting.name, Annotated[str | None, option(metavar, text, aliases)], field(default=None)


def split_own_flags(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes from a `train` command the flags that only its algorithm can know."""
    names_algorithm = any(word.startswith(("--algo", "--config", "--init")) for word in arguments)
    if not names_algorithm or arguments[0] != "train":
        return list(arguments), {}
    known = {"help", "progress", "callback", *SPELLINGS, *(each.name for each in fields(_Train))}
    rest, own, words = [], {}, iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        name = flag[2:].replace("-", "_")
        if flag.startswith("--") and name.isidentifier() and name not in known:
            own[name] = value if equals else next(words, "")
        else:
            rest.append(word)
    return rest, own


def _saved(run: "fastc3po.Run") -> int:
    if os.environ.get("RANK", "0") == "0":  # under torchrun, once
        print(f"Saved. Evaluate it with: fastc3po eval {shlex.quote(str(run.path))}")
    return 0


_Train = make_dataclass(
    "_Train",
    [_flag(setting) for setting in fields(Settings) if setting.metadata],
    bases=(_TrainPaths,),
    namespace={"__doc__": "Train a policy, and store it in a run folder."},
)


@dataclass
class _Resume:
    """Continue a run from its last checkpoint."""

    run: RunArgument
    """The run folder."""
    steps: Annotated[str | None, option("STEPS")] = None
    """A new total, over which what is left of the schedules is spread. (default: the run's)"""
    device: Annotated[str | None, option("DEVICE")] = None
    """auto, cpu or cuda. (default: the run's)"""
    compile: Annotated[str | None, option("COMPILE")] = None
    """auto, on or off. (default: the run's)"""
    task: Annotated[str | None, option("TASK")] = None
    """The run's own task again, where it is your code."""
    algo: Annotated[str | None, option("MODULE:NAME")] = None
    """The run's own algorithm again, where it is your code."""
    risk: Annotated[str | None, option("MODULE:NAME")] = None
    """The run's own profile again, where it is your code."""

    def __call__(self) -> int:
        options = {name: value for name, value in vars(self).items() if name != "run"}
        return _saved(fastc3po.resume(self.run, **options))


@dataclass
class _Eval:
    """Play whole episodes with a run's policy, and report return, cost and outcome."""

    run: RunArgument
    """The run folder."""
    episodes: Annotated[str, tyro.conf.arg(metavar="N")] = "1000"
    """How many episodes."""
    engine: Annotated[str | None, option("ENGINE")] = None
    """auto, lite, mjx, or safety-gymnasium for the reference. (default: the run's)"""
    task: Annotated[str | None, option("OTHER")] = None
    """Another task with the same observations and actions. (default: the run's)"""
    sample: bool = False
    """Sample actions as training does, in place of taking their mean."""
    untrained: bool = False
    """Use new networks, as the run's seed draws them."""
    checkpoint: Checkpoint = "last"
    seed: Annotated[str, tyro.conf.arg(metavar="SEED")] = "0"
    """One seed gives every run the same layouts."""
    device: Annotated[str, tyro.conf.arg(metavar="DEVICE")] = "auto"
    """auto, cpu or cuda."""
    json: bool = False
    """Print one JSON object in place of the table."""
    episodes_out: Annotated[str | None, option("FILE.csv")] = None
    """Also write a row for each episode."""

    def __call__(self) -> int:
        options = {name: value for name, value in vars(self).items() if name not in ("run", "json")}
        evaluation = fastc3po.Run(self.run).evaluate(**options)
        print(json.dumps(evaluation.summary) if self.json else evaluation)
        return 0


@dataclass
class _Export:
    """Write a run's deterministic policy as an ONNX model."""

    run: RunArgument
    """The run folder."""
    out: Annotated[str, tyro.conf.arg(metavar="FILE.onnx")]
    """The model: raw float32 obs [N, D] in, action out."""
    checkpoint: Checkpoint = "last"

    def __call__(self) -> int:
        fastc3po.Run(self.run).export(self.out, self.checkpoint)
        print(f"Wrote {self.out}")
        return 0


@dataclass
class _Doctor:
    """Check the installation, and say which device and kernels training would use."""

    def __call__(self) -> int:
        from fastc3po.cli.doctor import diagnose

        healthy = True
        for subject, finding, works in diagnose():
            print(f"{subject:<12}{finding}")
            healthy &= works
        return 0 if healthy else 1


COMMANDS: dict[str, Any] = {
    "train": _Train,
    "resume": _Resume,
    "eval": _Eval,
    "export": _Export,
    "doctor": _Doctor,
}
