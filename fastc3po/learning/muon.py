"""Muon (Jordan et al., 2024): a matrix moves as far along every direction of its momentum."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
RATE_FACTOR = 10.0  # times Adam's. Adam's rate bounds each entry, and this one the whole matrix.
# Each round maps a singular value s to a s + b s³ + c s⁵. Three bring those above a fiftieth of
# the matrix's norm near to 1, and learn as well as the usual five.
_ROUNDS, _A, _B, _C = 3, 3.4445, -4.775, 2.0315


def hidden_matrices(network: nn.Module) -> list[Tensor]:
    """All but the last layer's, whose size sets that of the outputs, in each of a list."""
    members = network if isinstance(network, nn.ModuleList) else [network]
    layers = ([x for x in each.modules() if isinstance(x, nn.Linear)][:-1] for each in members)
    return [x.weight for each in layers for x in each if x.weight.requires_grad]


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each with its singular vectors, and singular values near 1, by Newton-Schulz's iteration."""
    wide = [each if len(each) <= each.shape[1] else each.T for each in matrices]
    rows, columns = (max(sizes) for sizes in zip(*(each.shape for each in wide), strict=True))
    # Padding adds only singular values of 0, and lets one product serve all.
    x = torch.stack(
        [nn.functional.pad(m, (0, columns - m.shape[1], 0, rows - len(m))) for m in wide]
    )
    x = x / (x.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return [
        each[: len(m), : m.shape[1]] if len(m) <= m.shape[1] else each.T[: len(m), : m.shape[1]]
        for each, m in zip(x, matrices, strict=True)
    ]
