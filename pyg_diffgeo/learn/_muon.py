"""The Muon optimiser in float32.

torch's own works in bfloat16, which many CPUs emulate: there its step costs more than the
network's forward and backward pass together.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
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


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for the weight ``matrices``, and Adam for the ``others``."""

    def __init__(
        self, matrices: Iterable[Tensor], others: Iterable[Tensor], lr: float, weight_decay: float
    ) -> None:
        groups = [{"params": list(matrices)}, {"params": list(others)}]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            self._step_matrices(self.param_groups[0])
            self._step_others(self.param_groups[1])
        return loss

    def _momentum(self, weight: Tensor, grad: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state.update(momentum=torch.zeros_like(weight), steps=0)
        state["steps"] += 1
        return state["momentum"].lerp_(grad, 1 - _MOMENTUM)

    def _step_matrices(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                ahead = weight.grad.lerp(self._momentum(weight, weight.grad), _MOMENTUM)
                by_shape[weight.shape].append((weight, ahead.flatten(1)))
        for pairs in by_shape.values():
            updates = _orthogonalized(torch.stack([ahead for _, ahead in pairs]))
            rate = group["lr"] * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=rate)

    def _step_others(self, group: dict[str, Any]) -> None:
        for weight in group["params"]:
            if weight.grad is not None:
                mean, state = self._momentum(weight, weight.grad), self.state[weight]
                square = state.setdefault("square", torch.zeros_like(weight))
                square.lerp_(weight.grad.square(), 0.01)
                size = (square / (1 - 0.99 ** state["steps"])).sqrt_().add_(1e-8)
                weight.addcdiv_(mean, size, value=-group["lr"] / (1 - _MOMENTUM ** state["steps"]))
