"""The manual's own commands, on a tiny task, and its links."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tomli_w
from PIL import Image

import fastc3po
from tests.learner.runs import forget
from tests.study.test_report import read_table

ROOT = Path(__file__).parents[2]
TASK = 'base = "PointButton2"\nepisode_steps = 20'
TINY = {"steps": 512, "worlds": 32, "window": 16, "checks": 0}
LIMIT = 2  # The manual's 25 could not be broken in 20 steps.


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", text_of(page), re.S)


def commands_of(page):
    lines = re.findall(r"^fastc3po (.*)", text_of(page), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_quickstart_from_a_limit_to_a_certified_model(cli):
    Path("tiny.toml").write_text(TASK)
    train, *rest = commands_of("docs/quickstart.md")
    train[train.index("--cost-limit") + 1] = LIMIT
    cli("train", "tiny.toml", *train[2:], *(f"--{key}={x}" for key, x in TINY.items()))
    printed = [cli(*command) for command in rest]
    assert f"The limit of {LIMIT} is kept" in printed[-1]
    certificate = fastc3po.Run("runs/safe").certificate.summary
    assert certificate["estimate"] < certificate["bound"] <= LIMIT < certificate["max_cost"]
    assert Image.open("costliest.gif").n_frames == 21 and Image.open("front.png").width > 100

    exec(python_blocks("docs/quickstart.md")[0], names := {})
    obs = names["obs"][None]
    [action] = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(action, fastc3po.load("runs/safe")(obs), atol=1e-6)


@pytest.mark.slow
def test_the_comparison_of_methods(cli):
    grid = tomllib.loads(re.findall(r"```toml\n(.*?)```", text_of("docs/studies.md"), re.S)[0])
    Path("tiny.toml").write_text(TASK)
    small = {"task": "tiny.toml", "seed": 0, "episodes": 20, "cost_limit": LIMIT}
    Path("methods.toml").write_text(tomli_w.dumps(grid | TINY | small))
    sweep, report = commands_of("docs/studies.md")[:2]
    assert "Finished 3 of 3 runs" in cli(*sweep, "--side-by-side", 3)
    cli(*report[:2])
    assert [row["limit_kept"] for row in read_table("benchmark")] == ["True"] * 3


@pytest.fixture
def save_module(monkeypatch):
    """Saves a page's first Python block under a module's name, as its reader would."""

    def save(page, name):
        forget(name)
        Path(f"{name}.py").write_text(python_blocks(page)[0])

    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    return save


@pytest.mark.slow
def test_two_limits_on_a_gymnasium_environment(cli, save_module):
    """An action a costs 18 a² and earns 20 a, so limits of 8 and 3 allow a return of 21.5."""
    save_module("docs/gymnasium.md", "pump")
    for command in commands_of("docs/gymnasium.md")[1:]:
        cli(*command)
    certificate = fastc3po.Run("runs/pump").certificate.summary
    assert certificate["verdict"] == "certified" and 0.85 * 21.5 < certificate["return"] < 21.5
    assert Path("pump.onnx").exists()


@pytest.mark.slow
def test_a_risk_profile_on_a_readers_own_problem(save_module):
    """The objective is (1 - 2η) × the share invested."""
    save_module("docs/risk.md", "invest")
    exec(python_blocks("docs/risk.md")[1], {})
    policies = [fastc3po.load(f"runs/{name}") for name in ("neutral", "mild", "strong")]
    shares = [policy(np.zeros(1, np.float32))[0] for policy in policies]
    np.testing.assert_allclose(shares, [1, 1, 0], atol=0.05)


def test_every_link_leads_to_a_file_and_a_heading():
    links = 0
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text_of(page)):
            target, links = page.parent / (name or page.name), links + 1
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w\- ]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, name, anchor)
    assert links > 100
