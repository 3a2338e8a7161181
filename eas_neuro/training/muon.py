"""The Muon optimizer, for convolutions. PyTorch's own takes only matrices, and only in bfloat16."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
# Keller Jordan's quintic, which pushes every singular value towards 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 4
# Updates have this root mean square, as Adam's do, so that one learning rate serves both.
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalized with a row for each output channel, and weight decay."""

    def __init__(
        self, weights: Iterable[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike: dict[torch.Size, list[Tensor]] = {}
        for weight in group["params"]:
            alike.setdefault(weight.shape, []).append(weight)
        for weights in alike.values():
            gradients = torch.stack([_rows(weight.grad) for weight in weights])
            state = self.state[weights[0]]
            if not state:
                state["momenta"] = torch.zeros_like(gradients)
            momenta = state["momenta"].lerp_(gradients, 1 - _MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momenta, _MOMENTUM).to(self.dtype))
            rate = group["lr"] * _UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight = weight.movedim(1, -1).mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=rate)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the matrices' singular values near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    a, b, c = _COEFFICIENTS
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _rows(gradient: Tensor | None) -> Tensor:
    """Flatten a gradient to a row for each output channel, in the weights' order in memory."""
    assert gradient is not None
    return gradient.movedim(1, -1).flatten(1)
