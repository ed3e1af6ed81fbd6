"""Small operations on tensors that have one row for each point."""

import numpy as np
import torch
from torch import Tensor


def by_row(values: Tensor | np.ndarray, like: Tensor) -> Tensor:
    """The ``values`` ``[n]``, reshaped to broadcast along the first axis of ``like``."""
    return torch.as_tensor(values).view(-1, *[1] * (like.dim() - 1))


def take(values: Tensor, table: Tensor) -> Tensor:
    """``values[table]``, without the overhead of general indexing."""
    return values.index_select(0, table.flatten()).view(*table.shape, *values.shape[1:])


def squared_norm(vectors: Tensor) -> Tensor:
    """Squared norms along the last axis, as a matrix product: torch is slow at short sums."""
    return vectors.square() @ vectors.new_ones(vectors.shape[-1])


def shuffled(count: int) -> Tensor:
    """The row numbers in a fixed pseudo-random order, from which probes and samples are taken."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))
