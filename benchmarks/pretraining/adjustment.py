"""The third stage: the factors on G, by which Γ's own mobilities follow those of the second stage.

The targets need no labels. So they exist for heavy atoms and backbones as well as for traces.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from pyg_diffgeo.metric.sparse.matching import mobility
from pyg_diffgeo.structure.molecule import residues
from pyg_diffgeo.structure.trace import trace_of

from .steps import BACKBONE, example_loss, simulated_proteins
from .structures import Labelled, Pool

# The shares of the outputs for mdCATH, NMR and crystals in the target. The rest is Γ's own.
BLEND = torch.tensor([0.4, 0.15, 0.15])
FLEX_PS = 2e3  # the default lag
MDCATH_PS = 1e5  # the lag that stands for runs of 500 ns
LAGS_PS = (1e3, FLEX_PS, FLEX_PS, FLEX_PS, 6e3, 2.5e4, MDCATH_PS)
MOST_SHIFT = 2.5  # of a log mobility
MOST_RESIDUES = 300  # for speed, as is the next
MOST_ATOMS = 1300
PIECE_RESIDUES = (20, 120)
TRACES_IN_STEP = 4
SHORTEST_STEP_PS = 100
STEPS_WEIGHT = 0.3


def target_of(plain, labels, trace, lag, level):
    """The log mobility that each atom should have, from Γ's own and the labels' `[atoms, 3]`.

    The mean stays Γ's at the default lag, and is raised by `level` at that of mdCATH.
    """
    shift = (labels - plain[:, None])[trace.atoms] @ BLEND
    shift = (shift - shift.mean()).clamp(-MOST_SHIFT, MOST_SHIFT)
    shift = shift + level * max(math.log(lag / FLEX_PS) / math.log(MDCATH_PS / FLEX_PS), 0)
    carried = (plain[trace.atoms][trace.owner] - plain).clamp(max=0) / 2  # a side chain has its own
    return plain + shift[trace.owner] * carried.exp() * torch.tensor(trace.owner >= 0)


def mobilities(network, structure, lag, level, seed=0):
    """The logs of Γ's mobilities before and after the adjustment, and of their target."""
    atoms, by_residue = network.features(structure.pos[:1], structure.molecule)
    unadjusted = network.unadjusted(atoms, lag)
    with torch.no_grad():
        before = unadjusted.diagonal().view(-1, 3).sum(1).log()
        labels = network.log_mobility(by_residue)[0]
        target = target_of(before, labels, trace_of(structure.molecule), lag, level)
    after = mobility(network.adjusted(unadjusted, atoms, by_residue, lag), seed).log().float()
    return before, after, target


def disturbed(structure, rng):
    """One conformation, which may have no residue types, or only its backbone."""
    structure = replace(structure, pos=structure.pos[[rng.integers(len(structure.pos))]])
    if rng.random() < 0.1:
        structure = structure.take(np.flatnonzero(np.isin(structure.molecule.names, BACKBONE)))
    if rng.random() < 0.1:
        structure = replace(structure, molecule=replace(structure.molecule, residue_names=()))
    return structure


def piece(structure, length, rng):
    """Consecutive residues. They stand for small proteins, and for those that are not compact."""
    numbers = residues(structure.molecule)[0]
    first = rng.integers(max(numbers.max() + 2 - length, 1))
    return structure.take(np.flatnonzero((numbers >= first) & (numbers < first + length)))


class Targets:
    """What the training loop draws from. Steps of simulations keep the stiff directions right."""

    def __init__(self, parts, network):
        training = parts["train"]
        traces = [structure.trace() for structure in training]
        self.traces = Pool([s for s in traces if len(s.molecule) <= MOST_RESIDUES])
        self.crystals = [s for s in training if not s.is_trace]
        self.small = Pool([s for s in self.crystals if len(s.molecule) <= MOST_ATOMS])
        proteins = simulated_proteins().values()
        self.simulated = [kinds for kinds in proteins if len(kinds["heavy"].molecule) <= MOST_ATOMS]
        self.validation = [s for s in parts["validation"] if len(s.molecule) <= MOST_RESIDUES][:8]
        self.level = _level(network, [s for s in traces if s.kind == "simulation"])
        self.sizes = len(training), len(self.validation)
        self.identity = repr(self.sizes)

    def batch(self, step, rng, ranks):
        """All processes take examples of like sizes, so that none waits for another."""
        shared = np.random.default_rng(step)
        structures = [self.traces.draw(shared, rng) for _ in range(TRACES_IN_STEP)]
        kinds = self.simulated[shared.integers(len(self.simulated))]
        steps = []
        if step % 3 == 0:
            structures.append(self.small.draw(shared, rng))
        else:
            length = round(math.exp(shared.uniform(*np.log(PIECE_RESIDUES))))
            structures.append(piece(self.crystals[rng.integers(len(self.crystals))], length, rng))
            system = kinds["heavy" if step % 3 == 1 else "trace"]
            steps = [system.example(1, rng, SHORTEST_STEP_PS)]
        if step % 6 == 2:
            frames = torch.tensor(kinds["heavy"].runs[0]).float()
            unlabelled = torch.ones(frames.shape[1])
            structures.append(Labelled("", "", kinds["heavy"].molecule, frames, unlabelled))
        return [(disturbed(s, rng), rng.choice(LAGS_PS), step) for s in structures], steps

    def held_out(self):
        yield [(structure, FLEX_PS, 0) for structure in self.validation], []

    def loss(self, model, batch):
        network = model.backbone
        structures, steps = batch
        losses = [self.target_loss(network, *example) for example in structures]
        losses += [STEPS_WEIGHT * example_loss(network, *x, pattern=0).float() for x in steps]
        return torch.stack(losses)

    def target_loss(self, network, structure, lag, seed):
        """Mobile atoms count for more, as they do in an RMSF. C-alpha atoms are half of all."""
        _, after, target = mobilities(network, structure, lag, self.level, seed)
        is_alpha = torch.tensor(np.array(structure.molecule.names) == "CA")
        weight = (target / 2).exp() * (1 + is_alpha / is_alpha.float().mean())
        error = torch.nn.functional.smooth_l1_loss(after, target, reduction="none", beta=0.5)
        share = 1 if structure.is_trace else TRACES_IN_STEP / 2
        return share * (weight * error).sum() / weight.sum()


@torch.no_grad()
def _level(network, domains):
    """What the log mobility lacks at the longest lag, in the median domain."""
    gaps = []
    for domain in domains:
        target = mobilities(network, domain, MDCATH_PS, level=0)[2]
        gaps.append((2 * domain.mobility).log().sub(target).median())  # a step's is twice as large
    return float(torch.stack(gaps).median())
