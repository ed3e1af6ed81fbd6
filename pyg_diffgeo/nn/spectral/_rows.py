"""Rows that belong to the shapes of a batch in turn."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """Their layout as ``[shapes, most, ...]``, in which batched matrix products serve all shapes.

    Attributes:
        owner: the shape of each row.
        start: the first row of that shape.
        slot: the row's place in the layout.
        shape: the number of shapes, and the most rows of any.
    """

    owner: Tensor
    start: Tensor
    slot: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, counts: Tensor) -> "Rows":
        owner, most = torch.repeat_interleave(counts), int(counts.max())
        start = (counts.cumsum(0) - counts)[owner]
        slot = torch.arange(len(owner), device=counts.device) - start + owner * most
        return cls(owner, start, slot, (len(counts), most))

    def padded(self, x: Tensor) -> Tensor:
        if len(x) < (total := self.shape[0] * self.shape[1]):
            x = x.new_zeros(total, *x.shape[1:]).index_copy(0, self.slot, x)
        return x.unflatten(0, self.shape)

    def packed(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)
        return x if len(x) == len(self.slot) else x.index_select(0, self.slot)
