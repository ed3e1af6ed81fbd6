"""A complete network on a shape's precomputed operators, in the manner of DiffusionNet."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, silu
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor

from pyg_diffgeo._options import as_count, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.nn.spectral.gradient_features import GradientFeatures
from pyg_diffgeo.nn.spectral.heat_diffusion import HeatDiffusion
from pyg_diffgeo.nn.spectral.operators import Operators, Shapes, eager

_SIGNATURE_LOG_TIMES = (-2.7, -0.3)  # log₁₀ of its shortest and longest time, in time units
_SIGNATURE_CHANNELS = 16
_SIGNATURE_GAIN = 3  # brings the logs of the signature to a size of about 1
_SIGNATURE_FLOOR = 1e-3  # keeps those logs finite
_INITIAL_TIMES = (3e-4, 1.0)  # from a few edges to the whole shape
# Standardising divides by at least this, since a nearly round shape has no contrast to enlarge.
_LEAST_SPREAD = 0.3


class OperatorNet(nn.Module):
    r"""A network for predictions per node or per shape that depend on neither pose nor size.

    It starts from the heat kernel signature, both as it is and standardised over the shape. The
    second changes less with the shape's proportions. Each residual block is a ``HeatDiffusion``,
    its ``GradientFeatures``, and a small multilayer perceptron (MLP):

    $$
    h' = h + \mathrm{MLP}\big(z,\ e^{-\tau\Delta} z,\
    \mathrm{GradientFeatures}(e^{-\tau\Delta} z)\big), \qquad z = \mathrm{LayerNorm}(h)
    $$

    No layer sees an edge, so a model that was trained on one resolution serves another, as far as
    both resolve the shape's thin parts.

    Args:
        in_channels: the width of ``x``; 0 if there is none, −1 to take it from the first input.
        hidden_channels: the blocks' width.
        out_channels: the output's width.
        num_layers: the number of blocks.
        level: ``"node"``, or ``"graph"`` for the mean over each shape's volume.
        dropout: the share of the hidden features that training drops.
        oriented: tell left from right on a surface in 3-D, as in ``GradientFeatures``.

    Shapes:
        - **input:** ``x`` ``[N, in_channels]`` or None; the ``Data`` from ``AddOperators``, or its
          ``Operators``.
        - **output:** ``[N, out_channels]`` or ``[shapes, out_channels]``.
    """

    contrast_map: Tensor

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 4,
        level: str = "node",
        dropout: float = 0.0,
        oriented: bool = False,
    ) -> None:
        super().__init__()
        check_choice(level, "level", ("node", "graph"))
        width = as_count(hidden_channels, "hidden_channels")
        self.level = level
        self.dropout = dropout
        layers = range(as_count(num_layers, "num_layers"))
        self.embed = Linear(in_channels, width, bias=False) if in_channels else None
        self.embed_signature = Linear(_SIGNATURE_CHANNELS, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers)
        self.diffusions = nn.ModuleList(HeatDiffusion(width, _INITIAL_TIMES) for _ in layers)
        self.gradients = nn.ModuleList(GradientFeatures(width, oriented) for _ in layers)
        self.mixes = nn.ModuleList(Linear(3 * width, width) for _ in layers)
        self.updates = nn.ModuleList(Linear(width, width) for _ in layers)
        self.hidden = Linear(width, 2 * width)
        self.head = Linear(2 * width, out_channels)
        # A fixed random embedding of the standardised signature. Training it gains nothing, and as
        # a buffer it leaves an optimiser's state as it was.
        self.register_buffer("contrast_map", torch.empty(_SIGNATURE_CHANNELS, width))
        self._draw_contrast_map()

    def _draw_contrast_map(self) -> None:
        bound = _SIGNATURE_CHANNELS**-0.5  # as for a linear layer
        self.contrast_map.uniform_(-bound, bound)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Weights that lack it were trained on the plain signature, and keep their outputs.
        state.setdefault(prefix + "contrast_map", torch.zeros_like(self.contrast_map))
        super()._load_from_state_dict(state, prefix, *rest)

    def reset_parameters(self) -> None:
        """Draw all weights again."""
        for child in self.children():
            for module in child if isinstance(child, nn.ModuleList) else [child]:
                module.reset_parameters()  # type: ignore[operator]
        self._draw_contrast_map()

    @staticmethod
    def signature(operators: Shapes) -> Tensor:
        """Compute the input features ``[N, 16]``: logs of the heat kernel signature, of size 1."""
        shapes = Operators.of(operators)
        times = torch.logspace(*_SIGNATURE_LOG_TIMES, _SIGNATURE_CHANNELS).to(shapes.time_unit)
        flat_signature = 1 + 1 / (4 * torch.pi * times)  # about that of a flat surface
        ratio = shapes.heat_signature(times) / flat_signature
        return _SIGNATURE_GAIN * (ratio + _SIGNATURE_FLOOR).log()

    def forward(self, x: OptTensor, operators: Shapes) -> Tensor:
        """Compute the predictions."""
        if (x is None) != (self.embed is None):
            raise InputError("x must be None exactly when in_channels is 0.")
        shapes = Operators.of(operators)
        h = self._embedded(x, shapes)
        blocks = self.norms, self.diffusions, self.gradients, self.mixes, self.updates
        for layers in zip(*blocks, strict=True):
            h = self._block(layers, h, shapes)
        return self._read_out(h, shapes)

    # The stages are separate methods for torch.compile. It skips a function whose loop calls the
    # operators, but compiles the functions that this one calls.

    def _embedded(self, x: OptTensor, shapes: Operators) -> Tensor:
        signature = self.signature(shapes)
        dtype = self.head.weight.dtype
        h = self.embed_signature(signature.to(dtype))
        if hasattr(self, "contrast_map"):  # a pickled module may predate it
            h = h + _standardised(signature, shapes).to(dtype) @ self.contrast_map
        if x is not None and self.embed is not None:
            h = h + self.embed(x.to(dtype))
        return h

    def _block(self, layers: tuple[nn.Module, ...], h: Tensor, shapes: Operators) -> Tensor:
        norm, diffusion, gradient, mix, update = layers
        normed = norm(h)
        diffused = diffusion(normed, shapes)
        hidden = silu(mix(torch.cat([normed, diffused, gradient(diffused, shapes)], 1)))
        return h + update(dropout(hidden, self.dropout, self.training))

    def _read_out(self, h: Tensor, shapes: Operators) -> Tensor:
        h = silu(self.hidden(h))
        return self.head(shapes.mean(h).to(h.dtype) if self.level == "graph" else h)


@eager
def _standardised(x: Tensor, shapes: Operators) -> Tensor:
    """Bring ``[N, C]`` to mean 0 and a spread of up to 1, over each connected component."""
    components = shapes._stored.components
    volume = shapes._stored["volume"][:, None].to(x)

    def component_sum(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(components.shape), values.shape[1])
        return sums.index_add(0, components.label, values)[components.label]

    weight = volume / component_sum(volume)
    centred = x - component_sum(weight * x)
    return centred * (component_sum(weight * centred**2) + _LEAST_SPREAD**2).rsqrt()
