"""Shapes and graphs of many components, against each component alone."""

import networkx as nx
import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Batch, Data
from torch_geometric.utils import from_networkx, to_dense_adj
from truth import close, randn

import pyg_diffgeo as pdg
from pyg_diffgeo import nn
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.transforms import AddHeatKernelSignature, AddOperators

COUNT = 6


def graphs():
    sizes = [40, 1, 2, 3, 9, 5, 1, 17, 4]
    return [from_networkx(nx.random_labeled_tree(size, seed=size)) for size in sizes]


def meshes():
    balls = [trimesh.creation.icosphere(number % 3) for number in range(7)]
    for ball in balls:  # so that no two neighbours are equally far
        ball.vertices += np.random.default_rng(0).normal(0, 0.01, ball.vertices.shape)
    return [
        Data(
            pos=torch.tensor(ball.vertices * [1, 1.3, 2] * (1 + number) + 40 * number),
            face=torch.tensor(ball.faces.T.copy()),
        )
        for number, ball in enumerate(balls)
    ]


def together(parts):
    """As one shape with its nodes shuffled, and the order that they were put in."""
    batch = Batch.from_data_list(parts)
    order = torch.randperm(batch.num_nodes)
    name = "face" if "face" in batch else "edge_index"
    pos = None if batch.pos is None else batch.pos[order]
    return Data(pos=pos, num_nodes=len(order), **{name: order.argsort()[batch[name]]}), order


@pytest.mark.parametrize("make", [graphs, meshes])
def test_each_component_gets_what_it_gets_alone(make):
    whole, order = together(make())
    signature = AddHeatKernelSignature(3, COUNT)
    operators = AddOperators(COUNT)
    alone = Batch.from_data_list([operators(signature(part)) for part in make()])
    whole = operators(signature(whole))
    mixed = Batch.from_data_list([alone[0], whole, alone[1], whole])
    close(whole.hks, alone.hks[order], 1e-4)
    x = randn(len(order), 2)
    net = nn.OperatorNet(2, 8, 2, 2).double()
    layers = [nn.HeatDiffusion(2, method=method).double() for method in ("spectral", "implicit")]
    for layer in (*layers, net):
        exact = layer(x, alone)[order]
        close(layer(x[order], whole), exact, 1e-4)
        inputs = torch.cat([x[alone.batch == 0], x[order], x[alone.batch == 1], x[order]])
        close(layer(inputs, mixed)[mixed.batch == 3], exact, 1e-4)


def dense_laplacian(data):
    adjacency = to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]
    return torch.diag(adjacency.sum(1)) - adjacency


def test_heat_on_a_graph_is_exact_in_value_and_slope_at_any_time():
    whole = together([*graphs(), from_networkx(nx.barabasi_albert_graph(80, 2, seed=0))])[0]
    data = AddOperators(COUNT)(whole)
    x = randn(whole.num_nodes, 5).requires_grad_()
    layer = nn.HeatDiffusion(5, (1e-3, 1e4), relative=False).double()
    flows = torch.matrix_exp(-layer.log_time.exp()[:, None, None] * dense_laplacian(whole).double())
    exact = torch.einsum("cij,jc->ic", flows, x)
    result = layer(x, data)
    close(result, exact, 1e-5)
    slopes = [torch.autograd.grad(y.sin().sum(), (x, layer.log_time)) for y in (result, exact)]
    for ours, theirs in zip(*slopes, strict=True):
        close(ours, theirs, 1e-4)
    close(torch.func.jvp(lambda u: layer(u, data), (x,), (x,))[1], exact, 1e-5)


def test_the_stored_eigenpairs_are_true_ones_and_not_all_zero():
    whole = together(graphs())[0]
    data = AddOperators(COUNT)(whole)
    laplacian = dense_laplacian(whole)
    assert (data.eigenvalues[0, 1:] > 0).all()
    close(laplacian @ data.eigenvectors, data.eigenvectors * data.eigenvalues, 1e-4)
    close(data.eigenvectors.T @ data.eigenvectors, torch.eye(COUNT), 1e-5)
    values = pdg.Geometry.from_data(whole).component_eigenpairs(40)[0]
    exact = torch.linalg.eigvalsh(laplacian)[len(values) :]
    close(values[values > 0].sort().values, exact, 1e-5)


def test_a_dataset_whose_eigenvalues_are_all_zero_is_warned_of():
    data = AddOperators(COUNT)(together(graphs())[0])
    data.eigenvalues = 0 * data.eigenvalues
    del data.component_count, data.component_time_unit  # as an earlier release left it
    with pytest.warns(DiffGeoWarning, match="Process the dataset again"):
        nn.HeatDiffusion(1)(torch.ones(data.num_nodes, 1), data)


def test_a_soup_of_triangles_is_joined():
    ball = trimesh.creation.icosphere(2)
    whole = Data(pos=torch.tensor(np.array(ball.vertices)), face=torch.tensor(ball.faces.T.copy()))
    corners = whole.face.T.flatten()
    soup = Data(pos=whole.pos[corners], face=torch.arange(len(corners)).view(-1, 3).T)
    whole, soup = map(AddOperators(9), (whole, soup))
    close(soup.eigenvalues, whole.eigenvalues)
    assert pdg.Geometry.from_data(soup).betti() == (1, 0, 1)
    net = nn.OperatorNet(3, 8, 2, 1, oriented=True).double()
    close(net(soup.pos, soup), net(whole.pos, whole)[corners], 1e-6)
