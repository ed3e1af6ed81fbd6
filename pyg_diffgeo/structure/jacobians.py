"""The gradients of many descriptors at once, each of which depends on a few atoms."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def jacobian(x: Tensor, groups: np.ndarray, function: Callable[[Tensor], Tensor]) -> Tensor:
    """``[3·atoms, G]`` at one conformation, for a ``function`` of each group ``[G, size]``.

    The function takes the groups' positions ``[G, size, 3]`` to one number each.
    """
    result = x.new_zeros(len(x), len(groups), 3)
    if len(groups):
        atoms = torch.from_numpy(groups)
        with torch.enable_grad():
            positions = x[atoms].requires_grad_()
            gradients = torch.autograd.grad(function(positions).sum(), positions)[0]
        result.index_put_((atoms, torch.arange(len(groups))[:, None]), gradients, accumulate=True)
    return result.mT.flatten(0, 1)
