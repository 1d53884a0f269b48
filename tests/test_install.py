"""The package, in an environment that has the dependencies but cannot see the checkout."""

import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("fastc3po", "envs/fastc3po_envs", "kernels/fastc3po_kernels")


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel():
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd(), cwd=ROOT)
    return next(Path.cwd().glob("*.whl"))


def git_url():
    """Of a repository with the checkout's files as they are now."""
    ignored = shutil.ignore_patterns("__pycache__")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, Path("clone", package), ignore=ignored)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, "clone")
    for line in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m Test"):
        run("git", *line.split(), cwd="clone")
    return f"git+{Path('clone').absolute().as_uri()}"


def install(source):
    """Gives the installed command."""
    venv.create("venv", symlinks=True)
    # Python reads no .pth file in a folder added this way, so an editable install stays hidden.
    [packages] = Path.cwd().glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    options = [
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--no-build-isolation",
        "--ignore-installed",
    ]
    run("venv/bin/python", "-m", "pip", "install", *options, source)
    for package in PACKAGES:
        where = f"from importlib.util import find_spec; print(find_spec({Path(package).name!r}))"
        assert str(packages) in run("venv/bin/python", "-c", where)
    return "venv/bin/fastc3po"


def test_the_wheel_is_complete_and_trains_outside_the_checkout():
    sources = {
        path.relative_to((ROOT / package).parent).as_posix()
        for package in PACKAGES
        for path in (ROOT / package).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(built := wheel()) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources
    command = install(built)
    run(command, "train", "CartPole-v1", "--steps", "200", "--epochs", "1", "--out", "run")
    assert "Wrote report.html on 1 run" in run(command, "report", "run")


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_trains_on_both_engines(source):
    command = install(source())
    for engine in ("lite", "mjx"):
        line = f"train PointGoal0 --engine {engine} --worlds 16 --steps 1024 --out {engine}"
        assert "Saved" in run(command, *line.split())
