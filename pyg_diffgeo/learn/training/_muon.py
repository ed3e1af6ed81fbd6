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
_LEAST_NORM = 1e-12  # avoids 0 / 0 for a gradient of 0
_ADAM_DECAY = 0.99  # β₂, of the running mean of squared gradients
_ADAM_NEW_SHARE = 0.01  # 1 − β₂
_ADAM_EPSILON = 1e-8
_ADAM_RMS = 0.2  # the typical size of an Adam update, so that both take the same learning rate


def _orthogonalized(matrices: Tensor) -> Tensor:
    """Move every singular value of ``[B, m, n]`` close to 1, by Newton–Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalized(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + _LEAST_NORM)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon:
    """Orthogonalised momentum for the weights in ``matrices``, and Adam for the others.

    It is not a ``torch.optim.Optimizer``, whose first use spends seconds on importing a compiler.

    Attributes:
        state: for each weight, its ``momentum``, its ``steps``, and for Adam its mean ``square``.
    """

    def __init__(self, weights: list[Tensor], matrices: set[Any], weight_decay: float) -> None:
        self.weights = weights
        self.matrices = matrices
        self.weight_decay = weight_decay
        self.state: list[dict[str, Any]] = [{} for _ in weights]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Update every weight that has a gradient, at the learning rate ``rate``."""
        by_shape = defaultdict(list)  # matrices of one shape are orthogonalised in one batch
        for weight, state in zip(self.weights, self.state, strict=True):
            grad = weight.grad
            if grad is None:
                continue
            if not state:
                state.update(momentum=torch.zeros_like(weight), steps=0)
            state["steps"] += 1
            state["momentum"] = state["momentum"].to(grad).lerp_(grad, 1 - _MOMENTUM)
            if weight in self.matrices:
                nesterov = grad.lerp(state["momentum"], _MOMENTUM).flatten(1)
                by_shape[weight.shape].append((weight, nesterov))
            else:
                _adam_step(weight, grad, state, rate)
        for group in by_shape.values():
            self._matrix_step(group, rate)

    def _matrix_step(self, group: list[tuple[Tensor, Tensor]], rate: float) -> None:
        """Update weights of one shape, each of which is paired with its Nesterov momentum."""
        updates = _orthogonalized(torch.stack([momentum for _, momentum in group]))
        step_size = rate * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
        for (weight, _), update in zip(group, updates, strict=True):
            weight.mul_(1 - rate * self.weight_decay)
            weight.sub_(update.reshape(weight.shape), alpha=step_size)


def _adam_step(weight: Tensor, grad: Tensor, state: dict[str, Any], rate: float) -> None:
    steps = state["steps"]
    state["square"] = state.get("square", torch.zeros_like(grad)).to(grad)
    state["square"].lerp_(grad.square(), _ADAM_NEW_SHARE)
    denominator = (state["square"] / (1 - _ADAM_DECAY**steps)).sqrt_().add_(_ADAM_EPSILON)
    weight.addcdiv_(state["momentum"], denominator, value=-rate / (1 - _MOMENTUM**steps))
