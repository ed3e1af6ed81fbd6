"""Pads features to a fixed width, so that samples with different numbers of them can be batched."""

import torch
from torch import Tensor


def padded(values: Tensor, width: int, axis: int = -1) -> Tensor:
    """The values, cut or filled with zeros to the length ``width`` along ``axis``."""
    kept = values.movedim(axis, -1)[..., :width]
    filled = torch.nn.functional.pad(kept, (0, width - kept.shape[-1]))
    return filled.movedim(-1, axis).contiguous()


def padding_mask(count: int, width: int, like: Tensor) -> Tensor:
    """A mask ``[width]`` of the first ``count`` entries, on the device of ``like``."""
    return torch.arange(width, device=like.device) < count
