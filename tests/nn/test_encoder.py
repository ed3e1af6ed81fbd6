"""The pretrained encoder of atoms: batching, symmetries and fine-tuning."""

import pytest
import torch
from MDAnalysisTests.datafiles import PDB_small
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_mean_pool
from truth import close, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.structures import read_structure
from pyg_diffgeo.structure.graphs import residue_types

NUMBERS = {"H": 1, "C": 6, "N": 7, "O": 8, "S": 16}


def protein(select):
    atoms = read_structure(PDB_small, select).atoms
    z = torch.tensor([NUMBERS[element] for element in atoms.molecule.elements])
    bonds = torch.tensor(atoms.molecule.bonds).T
    types = residue_types(atoms.molecule)
    return Data(z=z, pos=torch.tensor(atoms.pos), edge_index=bonds, residue_type=types)


def small(z, pos, bonds):
    edges = torch.tensor(bonds, dtype=torch.long).view(-1, 2).T
    types = torch.full((len(z),), 20)
    return Data(z=torch.tensor(z), pos=torch.tensor(pos), edge_index=edges, residue_type=types)


@pytest.fixture(scope="module")
def graphs():
    return [
        protein("resid 1:25 and not name H*"),
        small([8, 1, 1], [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]], [[0, 1], [0, 2]]),
        protein("name CA and resid 1:50"),
        small([17], [[0.0, 0, 0]], []),
        protein("resid 5:7"),
    ]


@pytest.fixture
def encoder():
    return pdg.molecules.encoder()


@pytest.mark.parametrize("keywords", [(), ("edge_index", "residue_type")], ids=["bare", "in full"])
def test_a_batch_gives_what_a_loop_gives(encoder, graphs, keywords):
    def features(data):
        return encoder(data.z, data.pos, data.batch, **{name: data[name] for name in keywords})

    together = features(Batch.from_data_list(graphs))
    assert together.shape[1] == encoder.out_channels
    close(together, torch.cat([features(data) for data in graphs]), 1e-4)


def test_it_is_invariant_but_tells_mirror_images_apart(encoder, graphs):
    data = graphs[0]
    order = torch.randperm(len(data.z))
    original = encoder(data.z, data.pos, residue_type=data.residue_type)
    moved = (data.pos @ rotation().float() + 30)[order]
    close(
        encoder(data.z[order], moved, residue_type=data.residue_type[order]), original[order], 1e-3
    )
    assert (encoder(data.z, -data.pos, residue_type=data.residue_type) - original).abs().max() > 0.1


def test_residue_types_count_as_names_or_numbers(encoder, graphs):
    data = graphs[2]
    names = read_structure(PDB_small, "name CA and resid 1:50").atoms.molecule.residue_names
    by_number = encoder(data.z, data.pos, residue_type=data.residue_type)
    close(encoder(data.z, data.pos, residue_type=list(names)), by_number, 1e-6)
    assert (encoder(data.z, data.pos) - by_number).abs().max() > 0.1


def test_it_trains_and_leaves_the_shipped_weights_alone(encoder, graphs):
    batch = Batch.from_data_list(graphs)
    labels = torch.arange(5.0) / 4
    before = encoder(batch.z, batch.pos, batch.batch).detach()
    optimizer = torch.optim.Adam(encoder.parameters(), 1e-3)
    losses = []
    for _ in range(15):
        prediction = global_mean_pool(encoder(batch.z, batch.pos, batch.batch), batch.batch)[:, 0]
        losses.append((prediction - labels).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    assert torch.equal(pdg.molecules.encoder()(batch.z, batch.pos, batch.batch), before)


def test_forces_are_the_slopes_of_an_energy(encoder, graphs):
    water = graphs[1]
    pos = water.pos.double().requires_grad_()
    encoder.double()
    assert torch.autograd.gradcheck(lambda x: encoder(water.z, x).sum(), [pos], atol=1e-4)


def test_resetting_forgets_every_weight(encoder):
    before = [weight.clone() for weight in encoder.parameters()]
    encoder.reset_parameters()
    assert not any(map(torch.equal, before, encoder.parameters()))


def test_it_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    pdg.molecules.encoder()
    assert torch.equal(torch.get_rng_state(), state)


def test_the_transform_adds_the_same_features(encoder, graphs):
    batch = Batch.from_data_list(graphs[:3])
    added = pdg.transforms.AddLearnedGeometry(embedding=True, cat=True)(batch.clone())
    exact = encoder(batch.z, batch.pos, batch.batch, batch.edge_index, batch.residue_type)
    close(added.embedding, exact.detach(), 1e-4)
    assert torch.equal(added.x[:, 6:], added.embedding)


def test_bad_input(encoder, graphs):
    batch = Batch.from_data_list(graphs[:2])
    in_bohr = torch.cat([graphs[0].pos, 1.89 * graphs[1].pos])
    with pytest.raises(InputError, match=r"graph 1 .* Bohr"):
        encoder(batch.z, in_bohr, batch.batch)
    with pytest.raises(InputError, match="atomic number"):
        encoder(batch.z[1:], batch.pos, batch.batch)
    with pytest.raises(InputError, match="residue_type"):
        encoder(batch.z, batch.pos, batch.batch, residue_type=batch.residue_type + 30)
