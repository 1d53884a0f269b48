"""C3PO whose weighted advantages are centred again.

Cautious weights give them a negative mean, which widens a learnt noise. This keeps the weights
without that effect.
"""

from torch import Tensor

from fastc3po.methods import Algorithm, Batch, LogClip, Metrics
from fastc3po.risk import Wang


class Centred(LogClip):
    def step(self, batch: Batch, remaining: Tensor) -> Metrics:
        weighted = batch.samples.advantages
        batch.samples = batch.samples._replace(advantages=weighted - batch.rows.mean(weighted))
        return super().step(batch, remaining)


CENTRED = Algorithm(Centred, risk=Wang(0.75))
