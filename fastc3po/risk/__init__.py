"""Risk profiles: a distortion w, a utility u, and the J = ∫ u(r) d w(F(r)) that they define."""

from fastc3po.risk.custom import Custom
from fastc3po.risk.families import CPT, CVaR, Neutral, Pow, Wang
from fastc3po.risk.profile import Profile

__all__ = ["CPT", "CVaR", "Custom", "Neutral", "Pow", "Profile", "Wang"]
