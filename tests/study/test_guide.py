"""docs/guide.md's own file and commands, on a tiny task."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tomli_w
from PIL import Image

import fastc3po

GUIDE = (Path(__file__).parents[2] / "docs" / "guide.md").read_text(encoding="utf-8")
TASK = 'base = "PointGoal0"\narena = 1.2\nepisode_steps = 40\nhazards.count = 2'
TINY = {"task": "tiny.toml", "steps": 512, "worlds": 256, "window": 1, "episodes": 300, "seed": 0}


@pytest.mark.slow
def test_the_guide_from_sweep_to_policy(cli):
    grid = tomllib.loads(re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[0])
    Path("tiny.toml").write_text(TASK)
    Path("eta.toml").write_text(tomli_w.dumps(grid | TINY | {"risk": grid["risk"][:2]}))
    sweep, report, replay, export = re.findall(r"^fastc3po (.*)", GUIDE, re.MULTILINE)

    assert "Finished 2 of 2 runs" in cli(*shlex.split(sweep))
    best = re.findall(r"Its best seed: (.*)", cli(*shlex.split(report)))[0]
    kept = {
        str(path.parent): json.loads(path.read_text()) for path in Path().rglob("evaluation.json")
    }
    assert best == max(kept, key=lambda run: kept[run]["summary"]["outcome"]["cvar05"])

    outcomes = kept[best]["episodes"]["outcome"]
    printed = cli(*shlex.split(replay.replace("$BEST", best)))
    assert f"episode {np.argmin(outcomes)}, the worst of 300" in printed
    assert printed.splitlines()[0].endswith(f"outcome {min(outcomes):.2f}.")
    assert Image.open("worst.gif").n_frames == 41

    cli(*shlex.split(export.replace("$BEST", best)))
    obs = np.random.default_rng(0).random((3, 44), dtype=np.float32)
    [action] = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(action, fastc3po.load(best)(obs), atol=1e-6)
