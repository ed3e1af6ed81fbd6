"""Operators after the points have moved, against those that are made afresh."""

import copy
import functools

import numpy as np
import pytest
import torch
import torch_geometric.transforms as PyG
import trimesh
from torch_geometric.data import Batch, Data
from truth import close, randn, rotation

import pyg_diffgeo as pdg
from benchmarks.support.flat_meshes import grid
from pyg_diffgeo import nn
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.transforms import AddOperators

ADDED_LATER = ("operator_", "component")  # the attributes that the first release did not store


def mesh(points, faces):
    points = torch.tensor(np.array(points))
    bent = points + 0.1 * (points.roll(1, 1) + 1).sin() * points.roll(2, 1).cos()  # no symmetry
    return Data(pos=bent, face=torch.tensor(np.array(faces).T))


def raw_shape(name):
    if name == "cloud":
        return Data(pos=pdg.datasets.sphere(200).pos.double() * torch.tensor([1, 0.8, 1.3]))
    if name == "sheet":
        return mesh(*grid(7, 8))
    shape = trimesh.creation.torus(2, 1, 14, 9)
    if name == "two pieces":
        shape += trimesh.creation.icosphere(1).apply_translation((7, 0, 0))
    return mesh(shape.vertices, shape.faces)


TRANSFORM = AddOperators(10, forms=[1, 2], oriented=True)


@functools.cache
def prepared(name):
    return TRANSFORM(raw_shape(name))


def moved(data, mirror=False, scale=2.5):
    data = copy.copy(data)
    turn = rotation()
    data.pos = scale * data.pos @ (turn * turn.det() * (-1 if mirror else 1)) + 3
    return data


def as_released(data):
    return Data(**{k: v for k, v in data.to_dict().items() if not k.startswith(ADDED_LATER)})


@functools.cache
def network(oriented):
    return nn.OperatorNet(2, 8, 3, 2, oriented=oriented).double()


def all_outputs(data):
    ops = nn.Operators(data)
    times = (0.05, 0.5)
    x = data.pos[:, :2].sin()
    v = x[..., None] * data.pos.cos()[:, None]
    w = v[..., None] * data.pos[:, None, None]
    w = w - w.mT
    return [
        *(ops.grad(x), ops.div(v), ops.curl(v), ops.laplacian(x), ops.time_unit),
        *ops.hodge_decomposition(v),
        *(ops.cochains(form) for form in (x, v, w)),
        ops.values(ops.codifferential(ops.cochains(w), 2), 1),
        nn.HeatDiffusion(2, times, relative=False).double()(x, ops),
        nn.FormDiffusion(2, 1, times, relative=False).double()(v, ops),
        nn.FormDiffusion(2, 2, times, relative=False).double()(w, ops),
        network(False)(x, ops),
    ]


@pytest.mark.parametrize(
    ("name", "mirror"), [("torus", False), ("sheet", True), ("two pieces", True), ("cloud", True)]
)
def test_operators_follow_a_similarity(name, mirror):
    followed = moved(prepared(name), mirror)
    fresh = TRANSFORM(moved(raw_shape(name), mirror))
    for result, exact in zip(all_outputs(followed), all_outputs(fresh), strict=True):
        torch.testing.assert_close(result, exact, rtol=1e-4, atol=1e-5)
    x = randn(fresh.num_nodes, 2)
    close(network(True)(x, followed), network(True)(x, fresh), 1e-5)


def test_each_shape_of_a_batch_follows_its_own_augmentation():
    augment = PyG.Compose([PyG.RandomRotate(180, 0), PyG.RandomScale((0.5, 2)), PyG.RandomFlip(1)])
    single = [prepared(name).clone() for name in ("torus", "two pieces", "sheet")]
    for data in single:
        data.apply(lambda x: x.float() if x.is_floating_point() else x)
    shapes = [augment(single[0]), PyG.NormalizeScale()(single[1]), single[2]]
    batch = Batch.from_data_list(shapes)
    exact = [pdg.Geometry.from_data(data).grad(data.pos.sin()) for data in shapes]
    close(nn.Operators(batch).grad(batch.pos.sin()), torch.cat(exact), 1e-3)


@pytest.mark.parametrize("name", ["torus", "sheet", "cloud"])
def test_a_dataset_with_no_copy_of_its_points_follows_too(name):
    data = prepared(name)
    x = randn(prepared(name).num_nodes, 2)
    assert torch.equal(nn.Operators(as_released(data)).grad(x), nn.Operators(data).grad(x))
    data = moved(data, mirror=True)
    close(nn.Operators(as_released(data)).grad(x), nn.Operators(data).grad(x), 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (PyG.RandomJitter(0.01), "deformed.*RandomJitter"),
        (PyG.LinearTransformation(torch.diag(torch.tensor([1, 1, 1.01]))), "deformed"),
        (PyG.SamplePoints(126), "deformed.*SamplePoints"),
        (PyG.SamplePoints(200), "nodes changed.*SamplePoints"),
        (PyG.FixedPoints(50), "nodes changed.*FixedPoints"),
        (PyG.FixedPoints(126, replace=False), "nodes changed"),
        (lambda data: data.subgraph(torch.arange(100)), "nodes changed.*subgraph"),
    ],
)
def test_any_other_change_is_refused_by_name(change, message):
    data = change(prepared("torus").clone())
    for shapes in (data, Batch.from_data_list([data, data])):
        with pytest.raises(InputError, match=message):
            nn.HeatDiffusion(3)(shapes.pos, shapes)


@pytest.mark.parametrize("name", ["torus", "cloud"])
def test_only_an_oriented_network_tells_a_mirror_image(name):
    data = prepared(name)
    x = randn(prepared(name).num_nodes, 2)
    close(network(False)(x, moved(data, mirror=True)), network(False)(x, data))
    close(network(True)(x, moved(data)), network(True)(x, data))
    assert (network(True)(x, moved(data, mirror=True)) - network(True)(x, data)).abs().max() > 1e-5


def test_oriented_features_are_the_formula():
    data = prepared("torus")
    layer = nn.GradientFeatures(2, oriented=True).double()
    geo = pdg.Geometry.from_data(data)
    x = randn(data.num_nodes, 2)
    turned = torch.linalg.cross(geo.normals()[:, None], geo.grad(layer.lin_turned(x)))
    products = geo.dot(geo.grad(x), geo.grad(layer.lin(x)) + turned)
    close(layer(x, data), (geo.measure().sum() / 100 * products).tanh())
    with pytest.raises(InputError, match=r"AddOperators\(oriented=True\)"):
        layer(randn(200, 2), AddOperators(4)(raw_shape("cloud")))


def test_the_network_is_a_normal_module():
    data = prepared("two pieces")
    x = randn(prepared("two pieces").num_nodes, 2)
    single = data.clone().apply(lambda x: x.float() if x.is_floating_point() else x)
    double = copy.deepcopy(network(True)).eval()
    before = copy.deepcopy(double.state_dict())
    exact = double(x, data)
    net = copy.deepcopy(double).float()
    for model, shapes in ((double, single), (net, data), (net, single)):
        assert model(x, shapes).dtype == model.head.weight.dtype
        close(model(x, shapes).double(), exact, 1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        half = net(x, single)
    close(half.double(), exact, 0.05)
    half.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in net.parameters())
    close(torch.compile(net, backend="eager")(x, single).double(), exact, 1e-4)
    torch.testing.assert_close(double.state_dict(), before, rtol=0, atol=0)

    class Fixed(torch.nn.Module):
        def forward(self, x):
            return net(x, single)

    with pytest.raises(InputError, match="cannot be exported"):
        torch.export.export(Fixed(), (x,))
