"""The figures on training's progress line."""

from collections import Counter, deque
from statistics import fmean

from fastc3po.learning.context import LogRow


class StatusLine:
    """Return and cost over the last few iterations, and the simulator's faults so far."""

    def __init__(self) -> None:
        self._recent: deque[LogRow] = deque(maxlen=5)
        self._faults: Counter[str] = Counter()

    def after(self, metrics: LogRow) -> str:
        self._recent.append(metrics)
        for fault in ("diverged", "dropped_contacts"):
            self._faults[fault.replace("_", " ")] += int(metrics[fault])
        reward = fmean(row["return_estimate"] for row in self._recent)
        cost = fmean(row["cost_estimate"] for row in self._recent)
        parts = [f"return {reward:.1f}  cost {cost:.1f} (sampled, estimated)"]
        if "multiplier" in metrics:
            parts.append(f"multiplier {metrics['multiplier']:.2f}")
        parts += [f"{name} {count:,}" for name, count in self._faults.items() if count]
        return "  ".join(parts)
