"""The fused sums over edges, against per-edge messages and numerical derivatives."""

import pytest
import torch
from truth import close, randn

from pyg_diffgeo._compiled import compiler
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import ops


def inputs(width_f, width_h, edges=20, sources=6, targets=4):
    """Random edges, and the arguments w, f, a, h and b of ``ops.outer``."""
    index = torch.stack([torch.randint(sources, (edges,)), torch.randint(targets, (edges,))])
    shapes = [(edges,), *((n, w) for w in (width_f, width_h) for n in (sources, targets))]
    return index, [randn(*shape).requires_grad_() for shape in shapes]


@pytest.mark.usefixtures("edge_loops")
@pytest.mark.parametrize(
    ("widths", "diagonal"), [((2, 5), False), ((3, 2), False), ((5, 2), False), ((3, 3), True)]
)
def test_values_and_two_derivatives_on_unsorted_bipartite_edges(widths, diagonal):
    edges, tensors = inputs(*widths)
    w, f, a, h, b = tensors
    j, i = edges
    messages = torch.einsum("e,ep,eq->epq", w, f[j] - a[i], h[j] - b[i])
    exact = torch.zeros(4, *widths).double().index_add(0, i, messages)

    def outer(*args):
        return ops.outer(edges, *args, diagonal)

    close(outer(*tensors), exact.diagonal(dim1=1, dim2=2) if diagonal else exact)
    assert torch.autograd.gradcheck(outer, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(outer, tensors, fast_mode=True)


@pytest.mark.parametrize("width", [2, 6])
def test_threads_change_no_bit(width, monkeypatch):
    edges, tensors = inputs(3, width, edges=500, sources=40, targets=30)

    def run():
        rate = ops.normalize(edges, tensors[0].exp(), torch.ones(30).double(), 40)
        out = ops.outer(edges, rate, *tensors[1:], ops.FULL_MATRIX)
        return [out, *torch.autograd.grad(out.square().sum(), tensors)]

    alone = run()
    monkeypatch.setattr(ops, "_THREAD_WORK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert all(map(torch.equal, alone, run()))


@pytest.mark.parametrize("sources", [30, 45])
@pytest.mark.parametrize("widths", [(3, 21), (17, 1), (4, 70), (2, 32)])
def test_the_loop_for_many_channels_on_uneven_degrees(widths, sources, monkeypatch):
    monkeypatch.setattr(ops, "_THREAD_WORK", 1)
    monkeypatch.setattr(ops, "_CACHE_BYTES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    edges, (w, f, a, h, b) = inputs(*widths, edges=120, sources=sources, targets=30)
    edges[1] = edges[1].clamp(2, 27).sort().values  # the first and last targets have no edge
    j, i = edges
    messages = torch.einsum("e,ep,eq->epq", w, f[j] - a[i], h[j] - b[i])
    exact = torch.zeros(30, *widths).double().index_add(0, i, messages)
    close(ops.outer(edges, w, f, a, h, b, ops.FULL_MATRIX), exact)
    single = ops.outer(edges, *(x.float() for x in (w, f, a, h, b)), ops.FULL_MATRIX)
    torch.testing.assert_close(single, exact.float(), rtol=1e-4, atol=1e-4)
    close(ops.outer(edges.flip(1), w.flip(0), f, a, h, b, ops.FULL_MATRIX), exact)


def test_edges_out_of_range_are_refused():
    edges, tensors = inputs(2, 2)
    with pytest.raises(InputError, match="source nodes from 3 to 8, but there are 6"):
        ops.normalize(edges + 3, tensors[0], randn(4), 6)
    with pytest.raises(InputError, match="target nodes from -1"):
        ops.normalize(edges - torch.tensor([[0], [1]]), tensors[0], randn(4), 6)


@pytest.mark.usefixtures("edge_loops")
def test_normalised_weights_and_their_derivatives():
    edges, _ = inputs(1, 1)
    w = (0.1 + torch.rand(20).double()).requires_grad_()
    scale = randn(5).requires_grad_()
    total = (edges[1] == edges[1, :, None]).double() @ w
    close(ops.normalize(edges, w, scale, 6), w * scale[edges[1]] / total)
    assert ops.normalize(edges, 0 * w, scale, 6).eq(0).all()
    assert torch.autograd.gradcheck(ops.normalize, (edges, w, scale, 6))
    assert torch.autograd.gradgradcheck(ops.normalize, (edges, w, scale, 6))


def test_a_loop_compiles_where_it_cannot_be_cached():
    names = {}
    exec("def double(x): return 2 * x", names)  # with no file, Numba finds no place for a cache
    assert compiler(reorder=True)(names["double"])(21) == 42
