"""Each profile's w and u written out again, and J by numerical integration."""

import math
from collections.abc import Callable
from typing import NamedTuple

from scipy.integrate import quad
from scipy.special import ndtr, ndtri


class Objective(NamedTuple):
    loss_w: Callable
    gain_w: Callable | None = None  # of the chance of doing better; by default, loss_w's dual
    u: Callable = lambda r: r
    reference: float = 0.0  # where u is 0

    def integrate(self, cdf):
        """J = ∫ w⁺(P(u > x)) dx - ∫ w⁻(P(u < -x)) dx, over r and with du by differences."""
        gain_w = self.gain_w or (lambda p: 1 - self.loss_w(1 - p))

        def along(side, weight):
            # r = reference ± s² removes the infinite slope that a power has at the reference.
            def integrand(s):
                near, far = (self.reference + side * (s * k) ** 2 for k in (1 - 1e-5, 1 + 1e-5))
                slope = (self.u(far) - self.u(near)) / (2e-5 * s)
                return weight(cdf(self.reference + side * s**2)) * slope

            return quad(integrand, 0, 4, epsabs=1e-6, limit=200)[0]

        return along(1, lambda p: gain_w(1 - p)) + along(-1, self.loss_w)


def wang(eta):
    return Objective(lambda p: ndtr(ndtri(p) + eta))


def prospect(reference, gain_eta=0.61, loss_eta=0.69):
    def w(eta):
        return lambda p: p**eta / (p**eta + (1 - p) ** eta) ** (1 / eta)

    def u(r):
        return (r - reference) ** 0.88 if r > reference else -2.25 * (reference - r) ** 0.88

    return Objective(w(loss_eta), w(gain_eta), u, reference)


def normal(mean, std):
    return lambda r: ndtr((r - mean) / std)


OBJECTIVES = {
    "neutral": Objective(lambda p: p),
    "wang:0.75": wang(0.75),
    "wang:-0.5": wang(-0.5),
    "pow:0.5": Objective(lambda p: p ** (1 / 1.5)),
    "pow:-0.5": Objective(lambda p: 1 - (1 - p) ** (1 / 1.5)),
    "cvar:0.1": Objective(lambda p: min(p / 0.1, 1)),
    "cpt:reference=0.5": prospect(0.5),
    "cpt:reference=-1,gain_eta=0.69,loss_eta=0.61": prospect(-1, 0.69, 0.61),
}
EXPONENTIAL = Objective(lambda p: math.sin(p * math.pi / 2), u=lambda r: -math.expm1(-r / 2))
