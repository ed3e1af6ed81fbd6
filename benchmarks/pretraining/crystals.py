"""The last stage: how an atom's B-factor differs from its residue's."""

import numpy as np
import torch

from pyg_diffgeo.nn.backbones._residue_gnn import ResidueFeatures
from pyg_diffgeo.structure.trace import trace_of

from .residues import mobility_loss
from .structures import Pool

MOST_ATOMS = 2500  # for speed
TRACES_IN_STEP = 3
AS_LIGAND = 0.05  # the share of residues that get no features of a residue, as a ligand gets none


class Crystals:
    """What the training loop draws from."""

    def __init__(self, parts):
        training, self.validation = (
            [s for s in parts[part] if s.kind == "crystal" and len(s.molecule) <= MOST_ATOMS]
            for part in ("train", "validation")
        )
        self.heavy = Pool([s for s in training if not s.is_trace])
        self.traces = Pool([s for s in training if s.is_trace])
        self.sizes = len(training), len(self.validation)
        self.identity = repr(self.sizes)

    def batch(self, step, rng, ranks):
        shared = np.random.default_rng(step)
        pools = [self.heavy] + [self.traces] * TRACES_IN_STEP
        return [(pool.draw(shared, rng), rng) for pool in pools]

    def held_out(self):
        yield [(structure, None) for structure in self.validation[-4:]]

    def loss(self, model, examples):
        return torch.stack([example_loss(model.backbone, *example) for example in examples])


def example_loss(network, structure, rng):
    atoms, residues = network.features(structure.pos, structure.molecule)
    if rng is not None and not structure.is_trace:
        trace = trace_of(structure.molecule)
        kept = torch.tensor(rng.random(len(trace.atoms)) > AS_LIGAND)[trace.owner, None]
        residues = ResidueFeatures(scalar=residues.scalar * kept, share=residues.share * kept)
    guess = network.log_crystal_mobility(atoms.scalar, residues)[0]
    return mobility_loss(guess, structure.mobility.log(), "crystal")
