"""The Jacobian of many features that each depend on a few atoms, in a single backward pass."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def jacobian(x: Tensor, groups: np.ndarray, function: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradients of G features at one conformation, as columns ``[3·atoms, G]``.

    Args:
        x: the conformation, ``[atoms, 3]``.
        groups: the atoms on which each feature depends, ``[G, size]``.
        function: takes the groups' positions ``[G, size, 3]`` to one number for each group.
    """
    result = x.new_zeros(len(x), len(groups), 3)
    if len(groups):
        atoms = torch.from_numpy(groups)
        with torch.enable_grad():
            positions = x[atoms].requires_grad_()
            (gradients,) = torch.autograd.grad(function(positions).sum(), positions)
        features = torch.arange(len(groups))[:, None]
        result.index_put_((atoms, features), gradients, accumulate=True)
    return result.mT.flatten(0, 1)
