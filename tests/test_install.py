"""The wheel, in an environment that has the dependencies but cannot see the checkout."""

import os
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("fastc3po", "envs/fastc3po_envs", "kernels/fastc3po_kernels")


def test_the_wheel_is_complete_and_trains_outside_the_checkout(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    sources = {
        path.relative_to((ROOT / package).parent).as_posix()
        for package in PACKAGES
        for path in (ROOT / package).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources

    venv.create(tmp_path / "venv", symlinks=True)
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/fastc3po"
    install = ["install", "--no-deps", "--no-index", "--no-compile", wheel]
    run(sys.executable, "-m", "pip", "--python", python, *install)
    # Python reads no .pth file in a folder added this way, so an editable install stays hidden.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    for package in PACKAGES:
        where = f"from importlib.util import find_spec; print(find_spec({Path(package).name!r}))"
        assert str(packages) in run(python, "-c", where)

    run(command, "train", "CartPole-v1", "--steps", "200", "--epochs", "1", "--out", "run")
    assert "Wrote report.html on 1 run" in run(command, "report", "run")
