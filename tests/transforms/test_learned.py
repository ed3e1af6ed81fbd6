"""``AddLearnedGeometry`` with the pretrained model: bonds, batches, symmetries and bad input."""

import math
import pickle

import pytest
import torch
from MDAnalysisTests.datafiles import PDB_small
from torch_geometric.data import Batch, Data
from truth import close, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.structures import read_structure

TRANSFORM = pdg.transforms.AddLearnedGeometry()
NAMES = ("mobility", "participation", "modes", "graph_spectrum")


def trace():
    """The first 60 C-alpha atoms of a protein, as a graph with no edges and as a molecule."""
    atoms = read_structure(PDB_small, "name CA and resid 1:60").atoms
    return Data(pos=torch.tensor(atoms.pos), z=torch.full((60,), 6)), atoms.molecule


@pytest.mark.parametrize("kind", ["atoms", "trace"])
def test_bonds_are_the_same_from_any_edges_or_none(kind, alanine):
    data, molecule = trace()
    if kind == "atoms":
        data = pdg.molecules.TrajectoryDataset(alanine)[0]
        molecule = alanine.molecule
    bare = pdg.molecules.Molecule(molecule.elements, molecule.bonds)
    gamma = pdg.molecules.pretrained().for_molecule(bare, 1.0).cometric(data.pos[None])
    exact = torch.linalg.eigvalsh(gamma.diagonal_blocks(3)[0]).flip(1)
    bonds = torch.tensor(molecule.bonds).T
    near = pdg.kernel.knn_graph(data.pos, 8)
    for edges in (None, bonds, torch.cat([bonds, bonds.flip(0)], 1), near):
        close(TRANSFORM(Data(pos=data.pos, z=data.z, edge_index=edges)).mobility, exact, 1e-5)
    cut = TRANSFORM(Data(pos=data.pos, z=data.z, edge_index=bonds[:, 1:])).mobility
    assert (cut - exact).abs().max() > 0.01 * exact.max()


def test_a_batch_of_different_molecules_is_its_graphs(alanine):
    water = Data(
        pos=torch.tensor([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]), z=torch.tensor([8, 1, 1])
    )
    frame = pdg.molecules.TrajectoryDataset(alanine)[0]
    graphs = [
        Data(pos=d.pos[:n], z=d.z[:n])
        for d, n in ((trace()[0], 60), (water, 3), (frame, 10), (frame, 2), (frame, 1))
    ]
    for graph in graphs:
        graph.edge_index = pdg.kernel.knn_graph(graph.pos, 4)
    batch = pickle.loads(pickle.dumps(TRANSFORM))(Batch.from_data_list(graphs))
    for graph, from_batch in zip(graphs, batch.to_data_list(), strict=True):
        for name in NAMES:
            torch.testing.assert_close(from_batch[name], TRANSFORM(graph)[name])
    assert (batch.graph_spectrum > 0).sum(1).tolist() == [3, 3, 3, 1, 0]


def test_rotating_and_renumbering(alanine):
    data = pdg.molecules.TrajectoryDataset(alanine)[5]
    order = torch.randperm(10)
    turn = rotation().float()
    original = TRANSFORM(Data(pos=data.pos, z=data.z))
    moved = TRANSFORM(Data(pos=(data.pos @ turn + 9)[order], z=data.z[order]))
    close(moved.mobility, original.mobility[order], 1e-3)
    close(moved.modes, original.modes[order] @ turn, 1e-2)


@pytest.mark.parametrize(
    ("z", "length", "angle"), [(8, 0.96, 1.824), (16, 1.34, 1.607)], ids=["water", "H2S"]
)
def test_a_flat_molecule_has_mobilities_whose_log_is_finite(z, length, angle):
    pos = length * torch.tensor([[0, 0, 0], [1, 0, 0], [math.cos(angle), math.sin(angle), 0]])
    log_mobilities = [
        TRANSFORM(Data(z=torch.tensor([z, 1, 1]), pos=pos @ rotation(seed).float())).mobility.log()
        for seed in range(4)
    ]
    assert log_mobilities[0].isfinite().all()
    for other in log_mobilities[1:]:
        close(other, log_mobilities[0], 1e-3)


def test_exact_methane_gives_the_same_in_any_pose():
    pos = 0.63 * torch.tensor([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1.0]])
    z = torch.tensor([6, 1, 1, 1, 1])
    original = TRANSFORM(Data(z=z, pos=pos))
    close(original.mobility[2:], original.mobility[1].expand(3, 3), 1e-3)
    for seed in range(4):
        turned = TRANSFORM(Data(z=z, pos=pos @ rotation(seed).float()))
        for name in ("mobility", "participation", "graph_spectrum"):
            close(turned[name], original[name], 1e-3)


@pytest.mark.parametrize("with_bonds", [False, True])
def test_coordinates_in_bohr_are_refused(alanine, with_bonds):
    data = pdg.molecules.TrajectoryDataset(alanine)[0]
    with pytest.raises(InputError, match="Bohr"):
        TRANSFORM(
            Data(z=data.z, pos=1.89 * data.pos, edge_index=data.edge_index if with_bonds else None)
        )


def test_bad_input():
    data, _ = trace()
    with pytest.raises(InputError, match=r"data\.z"):
        TRANSFORM(Data(pos=data.pos))
    with pytest.raises(InputError, match=r"atom 0 .* and atom 60 .* apart"):
        TRANSFORM(Data(pos=data.pos[[*range(60), 0]], z=torch.full((61,), 6)))
    with pytest.warns(DiffGeoWarning, match="metals"):
        TRANSFORM(Data(pos=data.pos, z=torch.full((60,), 26)))


def test_the_repr_tells_lags_apart(alanine):
    other = pdg.molecules.pretrained().for_molecule(alanine.molecule, 100)
    assert repr(pdg.transforms.AddLearnedGeometry()) == repr(TRANSFORM)
    assert repr(pdg.transforms.AddLearnedGeometry(other)) != repr(TRANSFORM)


def test_the_repr_names_the_embedding_only_if_it_is_added():
    assert repr(TRANSFORM).endswith("count=3, cat=False)")
    assert repr(pdg.transforms.AddLearnedGeometry(embedding=True)).endswith("embedding=True)")
