"""A value network, and the advantages that it gives."""

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.optimiser import Optimiser
from fastc3po.learning.rollout import Window
from fastc3po.learning.rows import Rows
from fastc3po.models.networks import ValueNetwork
from fastc3po_kernels import gae


class Critic:
    """Learns the value of one signal: utility, or cost."""

    def __init__(
        self, critic: ValueNetwork, settings: Settings, generator: torch.Generator
    ) -> None:
        self.network = critic
        self.optimiser = Optimiser(critic, settings.max_grad_norm)
        self._settings = settings
        self._generator = generator

    def advantages(self, gains: Tensor, seen: Window, rows: Rows) -> tuple[Tensor, Tensor]:
        """Fit the network. Gives the advantages [T, N] of `gains` [T, N], and the fit's error [].

        `seen` holds normalised observations.
        """
        lam = self._settings.lam
        if self._settings.outcome == "window":
            advantages, targets = self._estimate(gains, seen, rows, lam)
            return advantages, self._fit(targets, seen, rows)
        # Algorithm 1: fit the discounted utility-to-go, and only then estimate.
        error = self._fit(self._estimate(gains, seen, rows, 1.0)[1], seen, rows)
        return self._estimate(gains, seen, rows, lam)[0], error

    @torch.no_grad()
    def _estimate(
        self, gains: Tensor, seen: Window, rows: Rows, lam: float
    ) -> tuple[Tensor, Tensor]:
        """Advantages and value targets, each [T, N]."""
        settings = self._settings
        own = self.network(seen.obs)
        values = rows.group.join(own, 1)
        if settings.ladder == "utg":  # equation 11: to the outcome's end, with no discount
            to_go = gains.flip(0).cumsum(0).flip(0)
            return to_go - values, to_go
        # Most steps lead to the next one's observation, whose value is known.
        next_values, unknown = own.roll(-1, 0), torch.ones_like(own, dtype=torch.bool)
        unknown[:-1] = (seen.final_obs[:-1] != seen.obs[1:]).any(-1)
        next_values[unknown] = self.network(seen.final_obs[unknown])
        next_values = rows.group.join(next_values, 1)
        final = seen.terminated if settings.bootstrap else seen.terminated | seen.truncated
        return gae(gains, values, next_values, final, seen.truncated, settings.gamma, lam)

    def _fit(self, targets: Tensor, seen: Window, rows: Rows) -> Tensor:
        critic, settings = self.network, self._settings
        if settings.scale_values:
            critic.rescale(rows.of_all(targets))
        obs, wanted = rows.of_own(seen.obs), rows.share(targets)

        def losses(indices: Tensor) -> Tensor:
            error = critic(obs.index_select(0, indices)) - wanted[indices]
            return (error / critic.scale).square()

        for _ in range(settings.epochs):
            error = self.optimiser.epoch(losses, rows, settings.minibatches, self._generator)
        return error * critic.scale**2


def centred(values: Tensor, rows: Rows) -> Tensor:
    """[T, N], less the mean of its live steps."""
    return values - rows.of_all(values).mean()


def spread(values: Tensor, rows: Rows) -> Tensor:
    """[] the standard deviation of the live steps of `values` [T, N], kept above 0."""
    return rows.of_all(values).std(correction=0) + 1e-8
