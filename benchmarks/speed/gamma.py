"""Γ as a fused layer, beside three ways to write it in plain torch: 100k points, k = 32."""

import functools
import warnings

import torch
from torch_geometric.nn import MessagePassing

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, peak_mb, row, side_by_side


class ScatterGamma(MessagePassing):
    """The same formula, as a PyG user would first write it."""

    def __init__(self):
        super().__init__(aggr="sum", node_dim=0)

    def forward(self, f, h, edge_index, weight, time):
        return self.propagate(edge_index, f=f, h=h, weight=weight) / (2 * time[:, None, None])

    def message(self, f_i, f_j, h_i, h_j, weight):
        return (weight[:, None] * (f_j - f_i))[:, :, None] * (h_j - h_i)[:, None]


def blocked(f, h, edge_index, weight, time, rows=512):
    """A batched product for each block of points, which must all have k edges, in order."""
    near = edge_index[0].view(len(f), -1)
    weight = weight.view(len(f), -1, 1)
    parts = []
    for table, w, a, b in zip(*(x.split(rows) for x in (near, weight, f, h)), strict=True):
        df, dh = (x.index_select(0, table.flatten()).unflatten(0, table.shape) for x in (f, h))
        parts.append(torch.bmm((w * (df - a[:, None])).mT, dh - b[:, None]))
    return torch.cat(parts) / (2 * time[:, None, None])


def sparse(f, h, edge_index, weight, time):
    """A sparse product for each coordinate. It subtracts last, so it loses digits to rounding."""
    n = len(f)
    j, i = edge_index
    starts = torch.arange(n + 1) * (len(j) // n)
    parts = []
    for x in f.T.contiguous():
        scaled = (weight * (x[j] - x[i])).view(n, -1) / (2 * time[:, None])
        with warnings.catch_warnings(action="ignore"):  # that CSR is in beta
            matrix = torch.sparse_csr_tensor(starts, j, scaled.flatten(), (n, n))
        parts.append(matrix @ h - scaled.sum(1, keepdim=True) * h)
    return torch.stack(parts, 1)


def main():
    torch.manual_seed(0)
    x = torch.nn.functional.normalize(torch.randn(100_000, 3))
    kernel = pdg.MarkovKernel.from_points(x, k=32)
    graph = kernel.edge_index, kernel.edge_weight, kernel.diffusion_time
    ways = {
        "Fused": pdg.nn.CarreDuChamp(),
        "Blocked bmm": blocked,
        "Sparse products": sparse,
        "Scatter": ScatterGamma(),
    }
    header("Seconds; MB", *ways)
    for name, h in (("Γ(x,x)", x), ("Γ(x,F), 64 channels", torch.randn(len(x), 64))):
        ours = ways["Fused"](x, h, *graph)
        assert all((way(x, h, *graph) - ours).norm() < 1e-3 * ours.norm() for way in ways.values())

        def forward(way, h=h):
            return way(x, h, *graph)

        def both(way, h=h, grad=ours):
            way(x, h.clone().requires_grad_(), *graph).backward(grad)

        for label, work in ((name, forward), (f"{name}, with backward", both)):
            calls = [functools.partial(work, way) for way in ways.values()]
            times = zip(side_by_side(*calls), map(peak_mb, calls), strict=True)
            row(label, *(f"{took:.3f}; {memory}" for took, memory in times))


if __name__ == "__main__":
    main()
