"""The Laplacian's eigenpairs on each connected component of each shape.

Components of like sizes form a block, and are padded to one size, so that a few batched matrix
products serve any number of them. If all shapes are connected, they are one block.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_diffgeo.nn.spectral._rows import Rows
from pyg_diffgeo.nn.spectral._stored import Stored


@dataclass(frozen=True)
class _Block:
    """m components, of up to n nodes and k modes."""

    nodes: Tensor | slice
    rows: Rows
    values: Tensor  # [m, k]
    vectors: Tensor  # [m, n, k]
    weighted: Tensor  # [m, k, n]: the vectors times the volumes, which give coefficients
    volume: Tensor  # [m]
    unit: Tensor  # [m], of time
    shape: Tensor  # [m], the one that each belongs to


class Modes:
    """Filters and signatures, in which each component is treated as it would be alone."""

    def __init__(self, stored: Stored) -> None:
        self.shape_unit = stored["time_unit"]
        owner, values, vectors, unit, shape = stored.components
        sizes, volume = owner.bincount(), stored["volume"]
        is_split = len(shape) > len(self.shape_unit)
        size_class = sizes.log2().ceil() if is_split else torch.zeros_like(sizes)
        order = owner.argsort(stable=True)
        self.blocks = []
        for each in size_class.unique():
            members = size_class == each
            nodes = order[members[owner[order]]] if is_split else slice(None)
            rows = Rows.of(sizes[members])
            width = min(rows.shape[1], values.shape[1])
            basis, mass = rows.padded(vectors[nodes, :width]), rows.padded(volume[nodes])
            block = _Block(
                nodes=nodes,
                rows=rows,
                values=values[members, :width],
                vectors=basis,
                weighted=(basis * mass[..., None]).mT,
                volume=mass.sum(1),
                unit=unit[members],
                shape=shape[members],
            )
            self.blocks.append(block)
        by_block = order[size_class[owner[order]].argsort(stable=True)]
        self.back = by_block.argsort() if is_split else None
        # A response sees the modes of all blocks, laid out by shape.
        mode_shape = torch.cat([b.shape.repeat_interleave(b.values.shape[1]) for b in self.blocks])
        self.by_shape = Rows.of(mode_shape.bincount())
        self.mode_order = mode_shape.argsort(stable=True)

    def _joined(self, parts: list[Tensor]) -> Tensor:
        packed = [block.rows.packed(x) for block, x in zip(self.blocks, parts, strict=True)]
        return packed[0] if self.back is None else torch.cat(packed).index_select(0, self.back)

    def filter(self, x: Tensor, response: Callable[[Tensor], Tensor], relative: bool) -> Tensor:
        """As ``Operators.filter``."""
        rates = [b.values for b in self.blocks]
        if relative:
            rates = [b.values * (b.unit / self.shape_unit[b.shape])[:, None] for b in self.blocks]
        listed = torch.cat([rate.flatten() for rate in rates]).to(x)
        gains = self.by_shape.packed(response(self.by_shape.padded(listed[self.mode_order, None])))
        gains = gains[self.mode_order.argsort()].to(x).split([rate.numel() for rate in rates])
        parts = []
        for block, flat_gain in zip(self.blocks, gains, strict=True):
            gain = flat_gain.unflatten(0, block.values.shape)
            padded = block.rows.padded(x[block.nodes])
            rest = gain.take_along_dim(block.values.argmax(1)[:, None, None], 1)
            coefficients = (gain - rest) * (block.weighted.to(x) @ padded)
            parts.append(torch.baddbmm(rest * padded, block.vectors.to(x), coefficients))
        return self._joined(parts)

    def signature(self, times: Tensor) -> Tensor:
        """As ``Operators.heat_signature``."""
        parts = []
        for block in self.blocks:
            values = (block.values * block.unit[:, None])[..., None]
            rest = decay(values.amax(1, keepdim=True) * times) * (values > 0)
            left = (decay(values * times) - rest) * block.volume[:, None, None]
            parts.append(block.vectors.square().to(left) @ left)
        return self._joined(parts)


def decay(exponent: Tensor) -> Tensor:
    """e^−x, but at least e^−50: subnormal numbers would make matrix products many times slower."""
    return (-exponent.clamp(max=50)).exp()
