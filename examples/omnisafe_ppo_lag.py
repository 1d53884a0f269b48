"""OmniSafe's PPOLag, unchanged, on our worlds. After `make peers`:

.venv-omnisafe/bin/python examples/omnisafe_ppo_lag.py
"""

import sys
from typing import Any, ClassVar

import tyro

from fastc3po_envs import safety_gymnasium

sys.modules["safety_gymnasium"] = safety_gymnasium  # OmniSafe imports it by that name.

import omnisafe  # noqa: E402
from omnisafe.envs.core import env_register  # noqa: E402
from omnisafe.envs.safety_gymnasium_env import SafetyGymnasiumEnv  # noqa: E402


@env_register
class LiteEnv(SafetyGymnasiumEnv):
    """OmniSafe's own ids now run on mjx. These short ones run on lite."""

    _support_envs: ClassVar[list[str]] = ["PointGoal1", "PointGoal2", "CarGoal1", "PointCircle1"]

    def __init__(self, env_id: str, **options: Any) -> None:
        super().__init__(env_id, **options)


def main(
    task: str = "PointGoal1", steps: int = 1_000_000, seed: int = 0, out: str = "runs/omnisafe"
) -> None:
    changes = {
        "seed": seed,
        "train_cfgs": {"total_steps": steps, "vector_env_nums": 20, "torch_threads": 1},
        "algo_cfgs": {"batch_size": 256, "update_iters": 10},
        "logger_cfgs": {"log_dir": out, "window_lens": 20},
    }
    reward, cost, _ = omnisafe.Agent("PPOLag", task, custom_cfgs=changes).learn()
    print(f"return {reward:.1f}, cost {cost:.1f}")


if __name__ == "__main__":
    tyro.cli(main)
