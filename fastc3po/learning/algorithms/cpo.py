"""Constrained policy optimisation (Achiam et al., 2017): the limit binds inside each step."""

from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.trust_region import TrustRegion


class ConstrainedTrustRegion(TrustRegion):
    keeps_limit = True


ALGORITHM = Algorithm(ConstrainedTrustRegion)
