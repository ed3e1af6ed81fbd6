"""Geometry from faces, and from edges alone."""

import json

import networkx as nx
import numpy as np
import pytest
import torch
import trimesh
from scipy.linalg import expm
from torch_geometric.data import Batch, Data
from torch_geometric.utils import from_networkx
from truth import close
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from benchmarks.support.flat_meshes import around_a_corner, grid, notched
from benchmarks.support.scans import cotan_eigenvalues, shrec
from pyg_diffgeo import transforms
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import InputError

RING = trimesh.creation.torus(2, 1, 24, 12)
BALL = trimesh.creation.icosphere(3)


def of(vertices, faces):
    return Data(pos=torch.tensor(np.array(vertices)), face=torch.tensor(np.array(faces).T))


def test_a_mesh_has_its_own_area_spectrum_and_normals():
    geo = pdg.Geometry.from_data(of(BALL.vertices, BALL.faces))
    assert float(geo.measure().sum()) == pytest.approx(BALL.area, rel=1e-3)
    exact = cotan_eigenvalues(np.array(BALL.vertices), np.array(BALL.faces))
    assert geo.eigenpairs(16)[0][1:].tolist() == pytest.approx(exact.tolist(), rel=0.01)
    inverted = pdg.Geometry.from_data(of(BALL.vertices, BALL.faces[:, ::-1]))
    close(geo.normals(), geo.pos, 0.01)
    close(inverted.normals(), -geo.pos, 0.01)


def test_harmonic_forms_of_a_mesh_are_closed_and_coclosed():
    geo = pdg.Geometry.from_data(of(RING.vertices, RING.faces))
    assert (geo.betti(), geo.topology().stable) == ((1, 2, 1), True)
    for form in geo.harmonic_forms(1):
        assert float(geo.inner(form, form)) == pytest.approx(1)
        assert geo.d(form).coefficients().abs().max() < 1e-8
        assert geo.codifferential(form).coefficients().abs().max() < 1e-6


def test_flat_triangles_and_fins_keep_the_maximum_principle():
    a, b = BALL.faces[0, :2]
    extra = [(BALL.vertices[a] + BALL.vertices[b]) / 2, 1.3 * BALL.vertices[a]]
    n = len(BALL.vertices)
    geo = pdg.Geometry.from_data(
        of([*BALL.vertices, *extra], [*BALL.faces, (a, b, n), (a, b, n + 1)])
    )
    u = geo.heat(torch.eye(n + 2)[int(a)].double(), [1e-3])
    assert -1e-6 < u.min() < u.max() < 1
    assert geo.betti() == (1, 0, 1)


@pytest.mark.parametrize(
    ("faces", "message"), [([[0, 1, 3]], "out of range"), ([[0, 1, 2]], "no area")]
)
def test_bad_meshes_are_refused(faces, message):
    with pytest.raises(InputError, match=message):
        pdg.Geometry.from_data(of([[0.0, 0, 0], [1, 1, 1], [2, 2, 2]], faces))


def test_shrec_shapes_are_surfaces_with_or_without_faces(data):
    for _, vertices, faces in shrec(data, 200):
        exact = cotan_eigenvalues(vertices, faces)
        eigenvalues = pdg.Geometry.from_data(of(vertices, faces)).eigenpairs(16)[0][1:].numpy()
        assert abs(eigenvalues / exact - 1).mean() < 0.03
        assert pdg.Geometry.from_points(vertices).dimension() == 2


def test_a_graph_has_the_combinatorial_laplacian():
    graph = nx.karate_club_graph()
    geo = pdg.Geometry.from_networkx(graph)
    matrix = nx.laplacian_matrix(graph).toarray()
    close(geo.eigenpairs(8)[0], torch.tensor(np.linalg.eigvalsh(matrix)[:8]), 1e-8)
    u = torch.rand(34).double()
    close(geo.heat(u, [0.2])[0], torch.tensor(expm(-0.2 * matrix)) @ u, 1e-6)


@pytest.mark.parametrize(
    ("graph", "betti"),
    [
        (nx.cycle_graph(6), (1, 1, 0)),
        (nx.complete_graph(6), (1, 0, 0)),
        (nx.octahedral_graph(), (1, 0, 1)),
        (nx.disjoint_union(nx.petersen_graph(), nx.empty_graph(2)), (3, 6, 0)),
    ],
)
def test_betti_numbers_of_the_cliques(graph, betti):
    assert pdg.Geometry.from_networkx(graph).betti() == betti
    assert transforms.AddBettiNumbers()(from_networkx(graph)).betti.tolist() == [list(betti)]


def test_transforms_take_graphs_and_meshes_in_batches():
    graphs = [from_networkx(nx.cycle_graph(n)) for n in (5, 9)]
    flows = transforms.AddHarmonicForms(count=1)(Batch.from_data_list(graphs))
    close(flows[1].edge_flows.abs(), torch.full((18, 1), 1 / 3), 1e-5)
    close(transforms.AddHeatKernelSignature()(graphs[1]).hks, torch.ones(9, 8), 1e-5)
    meshes = Batch.from_data_list([of(m.vertices, m.faces) for m in (RING, BALL)])
    assert transforms.AddBettiNumbers()(meshes).betti.tolist() == [[1, 2, 1], [1, 0, 1]]
    kernel = transforms.DiffusionKernel()(meshes)[1]
    assert kernel.edge_index.shape[1] == 2 * len(BALL.edges_unique)


@pytest.mark.parametrize("suffix", ["obj", "PLY", "off", "stl"])
def test_cloud_reads_meshes_and_writes_fields(suffix, tmp_path):
    RING.export(tmp_path / f"ring.{suffix}", suffix.lower())
    arguments = ["cloud", str(tmp_path / f"ring.{suffix}"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["betti"] == [1, 2, 1]
    assert summary["volume"] == pytest.approx(RING.area, rel=1e-3)
    assert trimesh.load(tmp_path / "out" / "fields.ply").area == pytest.approx(RING.area, rel=1e-4)


def test_distances_on_meshes_against_closed_forms():
    for sides in ((11, 11), (41, 4)):
        points, faces = grid(*sides)
        distances = pdg.Geometry.from_data(of(points, faces)).distance(range(len(points)))
        close(distances, torch.cdist(*[torch.tensor(points)] * 2), 1e-6)
    points, faces = notched(21)
    distances = pdg.Geometry.from_data(of(points, faces)).distance(20)
    close(distances, torch.tensor(around_a_corner(points, 20)), 0.01)
    two = BALL + BALL.copy().apply_translation((5, 0, 0))
    near, far = pdg.Geometry.from_data(of(two.vertices, two.faces)).distance(7).chunk(2)
    close(near, torch.tensor(BALL.vertices @ BALL.vertices[7]).clamp(-1, 1).acos(), 0.01)
    assert far.isinf().all()


def test_a_new_kernel_drops_what_belonged_to_the_old_edges():
    ring = torch.stack([torch.arange(30), torch.arange(30).roll(1)])  # as many edges as nodes
    data = Data(pos=torch.rand(30, 3), edge_index=ring, edge_type=ring[0], y=ring[1])
    data = transforms.DiffusionKernel(k=4)(data)
    assert ("edge_type" in data, "y" in data) == (False, True)
