"""Γ as a fused layer, beside plain scatter message passing: 100k points, k = 32."""

import functools

import torch
from harness import header, peak_mb, row, side_by_side
from torch_geometric.nn import MessagePassing

import pyg_diffgeo as pdg


class ScatterGamma(MessagePassing):
    """The same formula, as a PyG user would first write it."""

    def __init__(self):
        super().__init__(aggr="sum", node_dim=0)

    def forward(self, f, h, edge_index, weight, time):
        return self.propagate(edge_index, f=f, h=h, weight=weight) / (2 * time[:, None, None])

    def message(self, f_i, f_j, h_i, h_j, weight):
        return (weight[:, None] * (f_j - f_i))[:, :, None] * (h_j - h_i)[:, None]


def main():
    torch.manual_seed(0)
    x = torch.nn.functional.normalize(torch.randn(100_000, 3))
    kernel = pdg.MarkovKernel.from_points(x, k=32)
    graph = kernel.edge_index, kernel.edge_weight, kernel.diffusion_time
    layers = pdg.nn.CarreDuChamp(), ScatterGamma()
    header("Work", "Fused (s)", "Scatter (s)", "Ratio", "Fused (MB)", "Scatter (MB)")
    for name, h in (("Γ(x,x)", x), ("Γ(x,F), 64 channels", torch.randn(len(x), 64))):
        ours, plain = (layer(x, h, *graph) for layer in layers)
        assert (ours - plain).norm() < 1e-4 * plain.norm()

        def forward(layer, h=h):
            return layer(x, h, *graph)

        def both(layer, h=h, grad=ours):
            layer(x, h.clone().requires_grad_(), *graph).backward(grad)

        for label, work in ((name, forward), (f"{name}, with backward", both)):
            calls = [functools.partial(work, layer) for layer in layers]
            fused, scatter = side_by_side(*calls, repeats=9 if h is x else 3)
            row(label, fused, scatter, scatter / fused, *map(peak_mb, calls))


if __name__ == "__main__":
    main()
