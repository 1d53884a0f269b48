"""MuJoCo's model for a task: one of the installed Gymnasium's, or from a user's files."""

import base64
import hashlib
import os
from functools import lru_cache
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fastc3po_envs.checks import TaskError

Files = tuple[
    tuple[str, str], ...
]  # By their path from the model's: XML as text, others as base64.

MAX_MODEL_BYTES = 64_000_000
# Digests of the files whose parity was measured. Comments and spacing do not count.
STANDARD_MODELS = {
    "gymnasium:hopper": "4927156a615659fc",
    "gymnasium:half_cheetah": "2697cec20046305d",
    "gymnasium:walker2d": "2da4dda2336e7d53",
    "gymnasium:ant": "96af261419eec1dd",
    "gymnasium:swimmer": "85d37d0cf532d7ae",
    "gymnasium:humanoid": "af308147e510c63b",
}


def read_files(path: Path) -> Files:
    """The MJCF file `path`, and all that it includes or loads."""
    mujoco = load_mujoco()
    try:
        files = {path.name: _content(path, is_xml=True)}
        others = {*map(Path, mujoco.mju_getXMLDependencies(str(path.absolute())))}
        if sum(each.stat().st_size for each in others) > MAX_MODEL_BYTES:
            raise TaskError(f"The files of {path} pass {MAX_MODEL_BYTES:,} bytes.", "model")
        for each in others:
            name = os.path.relpath(each, path.parent)
            files.setdefault(name, _content(each, _is_xml(name)))
    except OSError as error:
        raise TaskError(f"Cannot read {error.filename}: {error.strerror}.", "model") from None
    except UnicodeDecodeError:
        raise TaskError(f"The model {path} is not UTF-8 text. Save it as UTF-8.", "model") from None
    except mujoco.FatalError as error:
        raise TaskError(f"The model {path} does not load: {error}", "model") from None
    return tuple(sorted(files.items()))


@lru_cache(16)
def compiled_model(name: str, files: Files) -> Any:
    """An `MjModel` that is shared, and so must not be changed."""
    if name in STANDARD_MODELS:
        return _standard_model(name)
    try:
        others = {
            key: content.encode() if _is_xml(key) else base64.b64decode(content)
            for key, content in files
            if key != name
        }
        return load_mujoco().MjModel.from_xml_string(dict(files)[name], others)
    except (ValueError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())
        raise TaskError(f"The model {name} does not load: {cause}", "model") from None


def load_mujoco() -> Any:
    """Without its log file, which it would leave wherever a world diverged."""
    import mujoco

    config = mujoco.MjLogConfig.get()
    config.logto_file = False
    config.set()
    return mujoco


def _standard_model(name: str) -> Any:
    file = package_files("gymnasium") / "envs" / "mujoco" / "assets" / f"{name.split(':')[1]}.xml"
    text = ElementTree.canonicalize(file.read_text(encoding="utf-8"), strip_text=True)
    if hashlib.sha256(text.encode()).hexdigest()[:16] != STANDARD_MODELS[name]:
        raise TaskError(
            f"{file} is not the model that was measured against Safety-Gymnasium. "
            "Install Gymnasium 1.1 to 1.4."
        )
    mujoco, root = load_mujoco(), ElementTree.fromstring(text)
    mass = next(root.iter("compiler")).attrib.pop("settotalmass", None)  # MuJoCo deprecates it.
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))
    if mass:
        mujoco.mj_setTotalmass(model, float(mass))
        mujoco.mj_setConst(model, mujoco.MjData(model))
    # The reference's MuJoCo 2.3.3 takes the larger of a pair's margins, and ours adds them.
    model.geom_margin /= 2
    return model


def _is_xml(name: str) -> bool:
    return name.lower().endswith(".xml")


def _content(path: Path, is_xml: bool) -> str:
    if is_xml:
        return path.read_text(encoding="utf-8-sig")
    return base64.b64encode(path.read_bytes()).decode()
