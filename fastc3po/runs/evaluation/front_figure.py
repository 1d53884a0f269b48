"""A front as a file: a figure, or its table."""

import io
from pathlib import Path

from fastc3po.errors import InputError
from fastc3po.runs.evaluation.front import Front
from fastc3po.runs.store.files import write_atomically
from fastc3po.runs.store.outputs import FRONTS, require_output


def require_front_file(path: Path) -> None:
    if (suffix := path.suffix.lower()) not in FRONTS:
        raise InputError(f"End --out in one of {', '.join(FRONTS)}, not {path.name!r}.")
    require_output(path, FRONTS[suffix])


def write_front(path: Path, front: Front) -> None:
    kind = path.suffix.lower()[1:]
    write_atomically(path, front.as_csv().encode() if kind == "csv" else _draw(front, kind))


def _draw(front: Front, kind: str) -> bytes:
    from matplotlib.figure import Figure

    figure, points = Figure(figsize=(5.6, 3.8), layout="constrained"), front.summary["points"]
    axes, returns = figure.add_subplot(), [each["return"] for each in points]
    for key, label, style in [("cost", "mean", "o-"), ("cost_cvar10", "costliest tenth", ".--")]:
        axes.plot([each[key] for each in points], returns, style, label=label)
    for each in (points[0], points[-1]):
        place = each["cost"], each["return"]
        axes.annotate(f"penalty {each['penalty']:.2g}", place, (6, -10), textcoords="offset points")
    axes.axvline(limit := front.summary["limit"], color="grey", lw=0.8, label=f"limit {limit:g}")
    axes.set(xlabel="cost of an episode", ylabel="mean return", ymargin=0.1)
    axes.set_title(front.summary["task"], parse_math=False)
    axes.legend(loc="lower right")
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=150, metadata={"Title": "fastc3po front"})
    return content.getvalue()
