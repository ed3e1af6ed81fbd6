"""Spectral filters and the heat kernel signature, from the Laplacian's eigenpairs (its modes).

Each connected component of each shape has its own eigenbasis. Components of similar sizes form a
block and are padded to one size, so that a few batched matrix products serve any number of them.
If all shapes are connected, they are one block.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_diffgeo.nn.spectral._layout import BatchLayout
from pyg_diffgeo.nn.spectral._stored import Components, StoredOperators

_MOST_EXPONENT = 50


@dataclass(frozen=True)
class _Block:
    """The padded eigenpairs of m components, of up to n nodes and k modes each."""

    nodes: Tensor | slice  # their nodes in the batch
    layout: BatchLayout  # of those nodes, by component
    values: Tensor  # [m, k]
    vectors: Tensor  # [m, n, k]
    projection: Tensor  # [m, k, n]: the vectors times the volumes, which give coefficients
    volume: Tensor  # [m]
    time_unit: Tensor  # [m]
    shape: Tensor  # [m], the shape that each component belongs to


def _make_block(
    components: Components, volume: Tensor, members: Tensor, nodes: Tensor | slice, sizes: Tensor
) -> _Block:
    """Pad the components in the mask ``members``, which have these ``nodes`` and ``sizes``."""
    layout = BatchLayout.of(sizes)
    num_modes = min(layout.shape[1], components.values.shape[1])
    vectors = layout.padded(components.vectors[nodes, :num_modes])
    volumes = layout.padded(volume[nodes])
    return _Block(
        nodes=nodes,
        layout=layout,
        values=components.values[members, :num_modes],
        vectors=vectors,
        projection=(vectors * volumes[..., None]).mT,
        volume=volumes.sum(1),
        time_unit=components.time_unit[members],
        shape=components.shape[members],
    )


class Modes:
    """The eigenbases of a batch, in which each component is treated as it would be alone."""

    def __init__(self, stored: StoredOperators) -> None:
        self.shape_time_unit = stored["time_unit"]
        components = stored.components
        volume = stored["volume"]
        label = components.label
        sizes = label.bincount()
        is_split = len(components.shape) > len(self.shape_time_unit)
        size_classes = sizes.log2().ceil() if is_split else torch.zeros_like(sizes)
        by_component = label.argsort(stable=True)

        self.blocks = []
        for size_class in size_classes.unique():
            members = size_classes == size_class
            nodes = by_component[members[label[by_component]]] if is_split else slice(None)
            self.blocks.append(_make_block(components, volume, members, nodes, sizes[members]))
        by_block = by_component[size_classes[label[by_component]].argsort(stable=True)]
        self.node_order = by_block.argsort() if is_split else None

        # A filter's response takes the modes of all blocks, laid out by shape.
        shape_of_mode = torch.cat(
            [block.shape.repeat_interleave(block.values.shape[1]) for block in self.blocks]
        )
        self.mode_layout = BatchLayout.of(shape_of_mode.bincount())
        self.mode_order = shape_of_mode.argsort(stable=True)

    def filter(self, x: Tensor, response: Callable[[Tensor], Tensor], relative: bool) -> Tensor:
        """Apply a function of the Laplacian to ``x`` ``[N, C]``; see ``Operators.filter``."""
        results = []
        for block, flat_gain in zip(self.blocks, self._gains(x, response, relative), strict=True):
            gain = flat_gain.unflatten(0, block.values.shape)
            padded = block.layout.padded(x[block.nodes])
            # Whatever lies beyond the basis gets the gain of the largest eigenvalue.
            last_gain = gain.take_along_dim(block.values.argmax(1)[:, None, None], 1)
            coefficients = (gain - last_gain) * (block.projection.to(x) @ padded)
            results.append(torch.baddbmm(last_gain * padded, block.vectors.to(x), coefficients))
        return self._in_node_order(results)

    def signature(self, times: Tensor) -> Tensor:
        """Compute the heat kernel signature ``[N, T]``; see ``Operators.heat_signature``."""
        results = []
        for block in self.blocks:
            values = (block.values * block.time_unit[:, None])[..., None]
            last_decay = decay(values.amax(1, keepdim=True) * times) * (values > 0)
            weights = (decay(values * times) - last_decay) * block.volume[:, None, None]
            results.append(block.vectors.square().to(weights) @ weights)
        return self._in_node_order(results)

    def _gains(
        self, x: Tensor, response: Callable[[Tensor], Tensor], relative: bool
    ) -> tuple[Tensor, ...]:
        """Evaluate the response at all eigenvalues, as one ``[m · k, C]`` for each block."""
        eigenvalues = []
        for block in self.blocks:
            values = block.values
            if relative:
                values = values * (block.time_unit / self.shape_time_unit[block.shape])[:, None]
            eigenvalues.append(values.flatten())
        by_shape = self.mode_layout.padded(torch.cat(eigenvalues).to(x)[self.mode_order, None])
        gains = self.mode_layout.packed(response(by_shape))[self.mode_order.argsort()]
        return gains.to(x).split([len(values) for values in eigenvalues])

    def _in_node_order(self, results: list[Tensor]) -> Tensor:
        """Join the blocks' padded results into ``[N, C]``."""
        packed = [block.layout.packed(x) for block, x in zip(self.blocks, results, strict=True)]
        if self.node_order is None:
            return packed[0]
        return torch.cat(packed).index_select(0, self.node_order)


def decay(exponent: Tensor) -> Tensor:
    """Return e^−x, but at least e^−50: subnormal numbers make matrix products many times slower."""
    return (-exponent.clamp(max=_MOST_EXPONENT)).exp()
