"""Names for a user's code, which a run cannot store. They are only compared and shown.

One rule makes them: follow everything that the code can reach. The user's functions and classes
count by what they hold, a library's and ours by their bare names, and objects by their state.
"""

import dataclasses
import dis
import hashlib
import importlib
import importlib.util
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator

from fastc3po.config.settings import Settings
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.process import is_our_process
from fastc3po.risk import Custom
from fastc3po.runs.identity.facts import Facts
from fastc3po.worlds.training_task import TrainingTask

UNKNOWN = "unknown"  # in a run of format 1

_OURS = ("fastc3po", "fastc3po_envs", "fastc3po_kernels")
_LIBRARIES = {*_OURS, "gymnasium", "jax", "jaxlib", "numpy", "scipy", "torch"}  # wherever they lie
# Their state differs from one process to the next, and is no part of what code means.
_RANDOM = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_BOOKKEEPING: tuple[str, ...] = (
    "__module__",
    "__doc__",
    "__annotations__",
    "_abc_impl",
    "__slotnames__",
)
_BOOKKEEPING += ("__dict__", "__weakref__", "__firstlineno__", "__dataclass_fields__")

_at_first_sight: dict[int, tuple[Any, str]] = {}


def task_code(task: TrainingTask) -> Facts:
    functions = task.functions.items()
    facts = {f"code.{key}": f"{_name(each)} {fingerprint(each)}" for key, each in functions}
    if _is_users_id(task.registration):
        facts["code.environment"] = f"id {fingerprint(task.registration)}"
    return facts


def method_code(settings: Settings) -> Facts:
    """Of the profile and the algorithm. "code.acts" says that the policy needs the latter."""
    facts: Facts = {}
    if isinstance(risk := settings.risk, Custom):
        facts["code.risk"] = f"Custom {fingerprint((risk.w, risk.u))}"
    if settings.has_own_algorithm:
        algorithm = find_algorithm(settings.algo)
        facts["code.algo"] = f"Algorithm {fingerprint(algorithm)}"
        facts |= {"code.acts": True} if algorithm.shapes_policy else {}
    return facts


def fingerprint(value: Any) -> str:
    """In one of our commands nobody edits it, so what it changes as it runs is not counted."""
    if id(value) in _at_first_sight:
        return _at_first_sight[id(value)][1]
    digest = _Walk().digest(value)[:10]
    if is_our_process():
        _at_first_sight[id(value)] = value, digest
    return digest


class _Walk:
    """Functions and classes are numbered as they are met, and described in turn."""

    def __init__(self) -> None:
        self._definitions: list[Any] = []
        self._path: list[int] = []  # the objects that are being described, so that a circle ends
        self._known: dict[int, tuple[Any, bytes]] = {}

    def digest(self, root: Any) -> str:
        total = hashlib.sha256(self._mention(root))
        for each in self._definitions:  # which grows
            total.update(self._describe(each))
        return total.hexdigest()

    def _mention(self, value: Any) -> bytes:
        if id(value) in self._path:
            return b"again"
        if id(value) not in self._known:
            if isinstance(value, type | FunctionType):
                self._definitions.append(value)
                self._known[id(value)] = value, b"#%d" % len(self._definitions)
            else:
                self._path.append(id(value))
                self._known[id(value)] = value, self._describe(value)
                self._path.pop()
        return self._known[id(value)][1]

    def _describe(self, value: Any) -> bytes:
        parts = [x if isinstance(x, bytes) else self._mention(x) for x in self._parts(value)]
        return hashlib.sha256(b"\0".join(parts)).digest()

    def _parts(self, value: Any) -> Iterator[Any]:
        """Bytes, and the values that it is made of."""
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str, bytes):
            yield repr(value).encode()
            if kind is str and _is_users_id(spec := gymnasium.registry.get(value)):
                yield spec
        elif kind in (list, tuple):
            yield from (b"sequence", *value)
        elif isinstance(value, set | frozenset):
            yield from (b"set", *sorted(map(self._mention, sorted(value, key=_name))))
        elif kind is dict:
            yield from (b"dict", *(each for pair in value.items() for each in pair))
        elif isinstance(value, torch.Tensor) or hasattr(kind, "__array__"):
            array = (
                value.double().numpy(force=True) if torch.is_tensor(value) else np.asarray(value)
            )
            yield from (array.shape, array.tolist() if array.dtype.hasobject else array.tobytes())
        elif isinstance(value, EnvSpec):
            maker: Any = value.entry_point
            maker = load_env_creator(maker) if isinstance(maker, str) else maker
            yield from (maker, value.kwargs, value.max_episode_steps)
            yield [(load_env_creator(x.entry_point), x.kwargs) for x in value.additional_wrappers]
        elif isinstance(value, type):
            yield value.__name__.encode()
            if _is_users(value.__module__):
                members = {k: x for k, x in vars(value).items() if k not in _BOOKKEEPING}
                yield from (value.__bases__, dict(sorted(members.items())))
        else:
            yield from _parts_of_object(value)


def _parts_of_object(value: Any) -> Iterator[Any]:
    kind = type(value)
    if isinstance(value, CodeType):  # Comments, docstrings and line numbers are no instructions.
        steps = (each for each in dis.get_instructions(value) if each.opname != "NOP")
        yield [(each.opname, each.argval) for each in steps]
    elif isinstance(value, FunctionType) and _is_users(value.__globals__.get("__name__")):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__, _reach(value))
    elif isinstance(value, FunctionType):  # A library's decorator may hold the user's function.
        yield from (value.__name__, getattr(value, "__wrapped__", None), _users_cells(value))
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property):
        yield from (value.fget, value.fset)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, cached_property):
        yield value.func
    elif isinstance(value, ModuleType):
        yield "" if _is_users(value.__name__) else value.__name__
    elif isinstance(value, _RANDOM):
        yield kind
    elif not _is_users(kind.__module__) and hasattr(value, "__wrapped__"):  # such as jax.jit's
        yield from (kind, value.__wrapped__)
    elif kind.__module__.partition(".")[0] in _OURS and dataclasses.is_dataclass(value):
        # A field that we add later has its default, and so renames nothing.
        given = ((each, getattr(value, each.name)) for each in dataclasses.fields(value))
        left_out = ("help", "risk")  # An algorithm's profile is a setting of the run.
        yield {
            x.name: held for x, held in given if held is not x.default and x.name not in left_out
        }
    else:
        yield from (kind, _state(value))


def _state(value: Any) -> Any:
    """What a pickle would hold, less random generators, which objects often make on first use."""
    try:
        reduced: Any = value.__reduce_ex__(4)
    except Exception:  # such as a lock or a file, or an object that refuses
        reduced = None, (), getattr(value, "__dict__", None)
    if isinstance(reduced, str):
        return reduced
    arguments, state, *items = [*reduced, None][1:]
    if isinstance(state, Mapping):
        state = {k: x for k, x in state.items() if not (x is None or isinstance(x, _RANDOM))}
    return arguments, state, [list(each) for each in items[:2] if each]


def _reach(function: FunctionType) -> dict[str, Any]:
    """The values that it reads by name, also through the user's modules."""
    steps = list(_instructions(function.__code__))
    names = {each.argval for each in steps if each.opcode in dis.hasname}
    loaded = {each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    found = {name: x for name, x in function.__globals__.items() if name in loaded}
    found |= _cells(function)
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            name = "." * steps[index - 2].argval + step.argval
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            with suppress(ImportError):  # It may be one that the code can do without.
                if _is_users(name):
                    found[f"import {step.argval}"] = importlib.import_module(name)
    modules, seen = [(k, x) for k, x in sorted(found.items()) if isinstance(x, ModuleType)], set()
    for prefix, module in modules:  # which grows
        if _is_users(module.__name__) and module not in seen:
            seen.add(module)
            members = {
                f"{prefix}.{k}": vars(module)[k] for k in sorted(names & vars(module).keys())
            }
            modules += [(k, x) for k, x in members.items() if isinstance(x, ModuleType)]
            found |= members
    # Where a module lies, and whether it is run or imported, is not what it does.
    return {k: x for k, x in sorted(found.items()) if not k.endswith(("__name__", "__file__"))}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _cells(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}


def _users_cells(function: FunctionType) -> list[Any]:
    held = _cells(function).values()
    return [each for each in held if _is_users(getattr(each, "__module__", "builtins"))]


def _is_users_id(spec: EnvSpec | None) -> bool:
    if spec is None or (maker := spec.entry_point) is None:
        return False
    maker = maker.func if isinstance(maker, partial) else maker
    return _is_users(maker.partition(":")[0] if isinstance(maker, str) else maker.__module__)


def _is_users(module: str | None) -> bool:
    """All but Python's modules, and packages that were installed from an index."""
    package = (module or "__main__").partition(".")[0]
    if package in _LIBRARIES or package in sys.stdlib_module_names:
        return False
    if package == "__main__":
        return True
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
        places = [file] if file else [*getattr(sys.modules[package], "__path__", [])]
    elif spec := importlib.util.find_spec(package):
        places = [spec.origin] if spec.origin else [*(spec.submodule_search_locations or [])]
    else:  # loaded by its path
        return True
    folders = {part for place in places for part in Path(place).parts}
    return not folders & {"site-packages", "dist-packages"} or package in _installed_by_path()


@cache
def _installed_by_path() -> set[str]:
    """The packages that pip took from a folder, a file or a repository. conda marks all so."""
    return {
        file.parts[0].removesuffix(".py")
        for each in metadata.distributions()
        if each.read_text("direct_url.json") and "conda" not in (each.read_text("INSTALLER") or "")
        for file in each.files or []
    }


def _name(function: Any) -> str:
    named = function.func if isinstance(function, partial) else function
    return getattr(named, "__qualname__", type(named).__qualname__).rpartition(".")[2]
