"""Two supervised tasks, and the networks that are compared on them."""

import numpy as np
import torch
from MDAnalysis.analysis.dssp import assign
from torch_geometric.data import Data
from torch_geometric.nn import SchNet, global_add_pool

import pyg_diffgeo as pdg
from benchmarks.pretraining.structures import split
from benchmarks.support.harness import public_data
from pyg_diffgeo.structure.graphs import residue_types

CHANNELS = 128
BLOCKS = 3
CUTOFF = 10.0  # Å; SchNet's default, as is the next
NEIGHBORS = 32
BACKBONE = ("N", "CA", "C", "O")


def freesolv():
    """Small molecules, with `y` the hydration free energy in kcal/mol."""
    arrays = np.load(public_data() / "molecules/freesolv.npz")
    return [
        Data(
            z=torch.tensor(arrays[f"{name}/z"]).long(),
            pos=torch.tensor(arrays[f"{name}/pos"]).float(),
            y=torch.tensor(arrays[f"{name}/y"]).float().view(1),
        )
        for name in sorted({key.rpartition("/")[0] for key in arrays})
    ]


def secondary_structures():
    """Traces of crystals that gave no pretraining step. `y` is loop, helix or strand, by DSSP."""
    traces = []
    for crystal in split()["validation"]:
        atoms = [np.flatnonzero(np.array(crystal.molecule.names) == name) for name in BACKBONE]
        if len({len(part) for part in atoms}) == 1:
            trace = crystal.trace()
            classes = assign(crystal.pos[0].numpy()[np.transpose(atoms)]).argmax(1)
            traces.append(
                Data(
                    z=torch.full((len(classes),), 6),
                    pos=trace.pos[0],
                    residue_type=residue_types(trace.molecule),
                    y=torch.tensor(classes),
                )
            )
    return traces


class Ours(torch.nn.Module):
    """The encoder, under a head like SchNet's."""

    def __init__(self, outputs, pretrained=True):
        super().__init__()
        self.encoder = pdg.molecules.encoder()
        if not pretrained:
            self.encoder.reset_parameters()
        width = self.encoder.out_channels
        self.head = torch.nn.Sequential(
            torch.nn.Linear(width, width // 2),
            torch.nn.SiLU(),
            torch.nn.Linear(width // 2, outputs),
        )

    def forward(self, data):
        types = data.get("residue_type")
        return self.head(self.encoder(data.z, data.pos, data.batch, residue_type=types))


class Peer(torch.nn.Module):
    """PyG's SchNet, with an output for each node. In a trace it embeds the residue types."""

    def __init__(self, outputs):
        super().__init__()
        self.net = SchNet(CHANNELS, CHANNELS, BLOCKS, cutoff=CUTOFF, interaction_graph=_edges)
        self.net.lin2 = torch.nn.Linear(CHANNELS // 2, outputs)

    def forward(self, data):
        net = self.net
        kinds = data.residue_type + 1 if "residue_type" in data else data.z
        edges, lengths = net.interaction_graph(data.pos, data.batch)
        h, expanded = net.embedding(kinds), net.distance_expansion(lengths)
        for block in net.interactions:
            h = h + block(h, edges, lengths, expanded)
        return net.lin2(net.act(net.lin1(h)))


def _edges(pos, batch):
    """The nearest points within the cutoff, with no need of torch-cluster."""
    edges = pdg.kernel.knn_graph(pos, NEIGHBORS + 1, batch=batch)
    lengths = (pos[edges[0]] - pos[edges[1]]).norm(dim=1)
    kept = (lengths > 0) & (lengths < CUTOFF)
    return edges[:, kept], lengths[kept]


def energies(network, batch):
    return global_add_pool(network(batch)[:, 0], batch.batch)


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
