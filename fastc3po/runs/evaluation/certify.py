"""`fastc3po certify`, for an exported model and for a run's policy."""

from contextlib import closing
from os import PathLike
from pathlib import Path

from fastc3po.config.readers import real
from fastc3po.config.settings import Settings
from fastc3po.risk.limits import CONFIDENCE, Limit
from fastc3po.runs.evaluation.arguments import limit_over, open_ground, usual_episodes
from fastc3po.runs.evaluation.certificate import Certificate, certify
from fastc3po.runs.evaluation.exported import ExportedPolicy
from fastc3po.runs.evaluation.failures import require_failures_file, write_failures
from fastc3po.runs.evaluation.play import Player
from fastc3po.runs.evaluation.proving_ground import ProvingGround
from fastc3po.worlds.tasks import TaskArgument


def certify_model(
    path: str | PathLike[str],
    cost_limit: float | None = None,
    cost_risk: str | None = None,
    *,
    confidence: float = CONFIDENCE,
    episodes: int | None = None,
    engine: str | None = None,
    task: TaskArgument | None = None,
    device: str = "auto",
    failures_out: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Certificate:
    """`Run.certify` for an ONNX file. Its metadata gives the task and the limit by default."""
    policy = ExportedPolicy(Path(path).expanduser())
    own = (policy.facts.get(name) for name in ("cost_limit", "cost_risk"))
    limit = limit_over(limit_over(Settings().limit, *own), cost_limit, cost_risk)
    task = policy.fitting_task(task)
    count = usual_episodes(task, engine, limit) if episodes is None else episodes
    with closing(open_ground(task, engine, count, device, progress)) as ground:
        return certify_as_asked(ground, policy, limit, policy.name, confidence, failures_out)


def certify_as_asked(
    ground: ProvingGround,
    policy: Player,
    limit: Limit,
    name: str,
    confidence: float,
    failures_out: str | PathLike[str] | None,
) -> Certificate:
    confidence = real(0.5, 0.999999)("confidence", confidence)
    path = None if failures_out is None else Path(failures_out).expanduser()
    if path:
        require_failures_file(path, ground)
    certificate, sample = certify(ground, policy, limit, name, confidence)
    if path:
        certificate.summary["failures"] = write_failures(path, ground, certificate, sample)
    return certificate
