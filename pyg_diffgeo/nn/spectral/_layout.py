"""Conversion between PyG's concatenated batches and dense, zero-padded ones."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class BatchLayout:
    """Where the concatenated rows of several shapes lie in a tensor ``[shapes, most rows, ...]``.

    This is PyG's ``to_dense_batch`` with the indices kept. In the padded tensor, one batched matrix
    product serves all shapes.

    Attributes:
        batch: the shape that each row belongs to.
        start: for each row, the first row of its shape.
        slot: each row's index in the padded tensor, with its first two axes flattened.
        shape: the number of shapes, and the most rows of any.
    """

    batch: Tensor
    start: Tensor
    slot: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, counts: Tensor) -> "BatchLayout":
        """Build the layout from the number of rows of each shape."""
        batch = torch.repeat_interleave(counts)
        most_rows = int(counts.max())
        start = (counts.cumsum(0) - counts)[batch]
        slot = torch.arange(len(batch), device=counts.device) - start + batch * most_rows
        return cls(batch, start, slot, (len(counts), most_rows))

    def padded(self, x: Tensor) -> Tensor:
        """Map ``[rows, ...]`` to ``[shapes, most rows, ...]``, with zeros in the gaps."""
        slots = self.shape[0] * self.shape[1]
        if len(x) < slots:
            x = x.new_zeros(slots, *x.shape[1:]).index_copy(0, self.slot, x)
        return x.unflatten(0, self.shape)

    def packed(self, x: Tensor) -> Tensor:
        """Undo ``padded``."""
        x = x.flatten(0, 1)
        return x if len(x) == len(self.slot) else x.index_select(0, self.slot)
