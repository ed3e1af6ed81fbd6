"""The Muon optimiser in float32.

torch's own works in bfloat16, which many CPUs emulate: there its step costs more than the
network's forward and backward pass together.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Newton–Schulz coefficients, as in torch.optim.Muon
_ITERATIONS = 5
_ADAM_RMS = 0.2  # the typical size of an Adam update, so that both take the same learning rate


def _orthogonalized(matrices: Tensor) -> Tensor:
    """``[B, m, n]`` with every singular value moved close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalized(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon:
    """Orthogonalised momentum for the weight ``matrices``, and Adam for the others.

    It is no ``torch.optim.Optimizer``, whose first use spends seconds on importing a compiler.
    """

    def __init__(self, weights: list[Tensor], matrices: set[Any], weight_decay: float) -> None:
        self.weights, self.matrices, self.weight_decay = weights, matrices, weight_decay
        self.state: list[dict[str, Any]] = [{} for _ in weights]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        by_shape = defaultdict(list)
        for weight, state in zip(self.weights, self.state, strict=True):
            if (grad := weight.grad) is None:
                continue
            if not state:
                state.update(momentum=torch.zeros_like(weight), steps=0)
            state["steps"] += 1
            mean = state["momentum"] = state["momentum"].to(grad).lerp_(grad, 1 - _MOMENTUM)
            if weight in self.matrices:
                by_shape[weight.shape].append((weight, grad.lerp(mean, _MOMENTUM).flatten(1)))
                continue
            square = state["square"] = state.get("square", torch.zeros_like(grad)).to(grad)
            size = (square.lerp_(grad.square(), 0.01) / (1 - 0.99 ** state["steps"])).sqrt_()
            weight.addcdiv_(mean, size.add_(1e-8), value=-rate / (1 - _MOMENTUM ** state["steps"]))
        for pairs in by_shape.values():
            updates = _orthogonalized(torch.stack([ahead for _, ahead in pairs]))
            length = rate * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - rate * self.weight_decay)
                weight.sub_(update.reshape(weight.shape), alpha=length)
