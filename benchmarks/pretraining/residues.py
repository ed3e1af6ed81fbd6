"""The second stage: how mobile each residue is, from mdCATH, NMR ensembles and crystals.

A few teachers learn the labels. The network that ships learns the labels and the teachers' mean.
"""

import functools
from dataclasses import replace

import numpy as np
import torch

from pyg_diffgeo.nn.backbones._residue_gnn import residues_of
from pyg_diffgeo.nn.backbones.protein_gnn import LABELS

from .structures import Pool

DRAWS = {"simulation": 1, "nmr": 2, "crystal": 2}  # in one step of one process
LABEL_WEIGHTS = {"simulation": 0.3, "nmr": 1.0, "crystal": 1.0}  # the few domains are soon learned
JITTER = 0.4  # Å at most; a frame of a simulation is this far from a refined structure
HIDDEN_TYPES = 0.1  # the share of examples that come with no residue types
LOG_WEIGHT = 0.2
LEVEL_WEIGHT = 0.1
TEACHERS_WEIGHT = 2.0


@functools.cache
def encoded(structure):
    return residues_of(structure.molecule, torch.device("cpu"))


def predict(network, structure, rng=None):
    """The log of the mobility, `[residues, labels]`. With `rng`, of a disturbed conformation."""
    pos = structure.pos[:1]
    residues = encoded(structure)
    if rng is not None:
        pos = structure.pos[[rng.integers(len(structure.pos))]]
        pos = pos + torch.tensor(rng.normal(0, JITTER * rng.random(), pos.shape)).float()
        if rng.random() < HIDDEN_TYPES:
            codes = residues.chemistry.codes * torch.tensor([1, 1, 0])
            residues = replace(residues, chemistry=replace(residues.chemistry, codes=codes))
    return network.log_mobility(network.residues(pos, residues))[0]


def correlation(a, b):
    return torch.cosine_similarity(a - a.mean(), b - b.mean(), 0)


def mobility_loss(guess, truth, kind):
    """Of log mobilities. B-factors are compared as they are, and the others as RMSF.

    The level counts for little, since it tells of the crystal or the refinement most.
    """
    power = 1.0 if kind == "crystal" else 0.5
    error = guess - truth
    in_logs = error.var() / truth.var() + LEVEL_WEIGHT * error.mean().square()
    return 1 - correlation((power * guess).exp(), (power * truth).exp()) + LOG_WEIGHT * in_logs


class Traces:
    """What the training loop draws from."""

    def __init__(self, parts, teachers=()):
        training = [structure.trace() for structure in parts["train"]]
        self.pools = {kind: Pool([s for s in training if s.kind == kind]) for kind in LABELS}
        self.validation = [structure.trace() for structure in parts["validation"]]
        self.teachers = teachers
        self.sizes = len(training), len(self.validation)
        self.identity = repr((self.sizes, len(teachers)))

    @functools.cache  # noqa: B019
    @torch.no_grad()
    def taught(self, structure):
        return torch.stack([predict(teacher, structure) for teacher in self.teachers]).mean(0)

    def batch(self, step, rng, ranks):
        shared = np.random.default_rng([step, len(self.teachers)])
        kinds = [kind for kind, count in DRAWS.items() for _ in range(count)]
        return [(self.pools[kind].draw(shared, rng), rng) for kind in kinds]

    def held_out(self):
        for kind in LABELS:
            yield [(s, None) for s in self.validation if s.kind == kind][:12]

    def loss(self, model, examples):
        return torch.stack([self.example_loss(model.backbone, *example) for example in examples])

    def example_loss(self, network, structure, rng):
        kind = structure.kind
        guesses = predict(network, structure, rng)
        guess = guesses[:, LABELS.index(kind)]
        loss = LABEL_WEIGHTS[kind] * mobility_loss(guess, structure.mobility.log(), kind)
        if self.teachers:
            lessons = map(mobility_loss, guesses.T, self.taught(structure).T, LABELS)
            loss = loss + TEACHERS_WEIGHT * sum(lessons)
        return loss
