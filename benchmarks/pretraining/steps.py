"""The first stage: Γ from the steps of simulations.

Each training step takes a few examples: protein traces, a protein's atoms, and free peptides, each
at a random lag.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch

import pyg_diffgeo as pdg
from benchmarks.support.harness import public_data
from pyg_diffgeo.metric.sparse.matching import match
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.molecule import residues
from pyg_diffgeo.structure.rigid import internal_increment

LONGEST_PS = 1e5
STEPS_PER_FRAME = (1, -1, 0.75, -0.75, 1.3, -1.3)  # in lags; the dynamics are reversible
# The weights of three losses, beside the likelihood per coordinate:
FROBENIUS = 2.0
MOBILITY = 0.2
PATTERN = 1.0
SHRINK = 0.5
BACKBONE = ("N", "CA", "C", "O")


@dataclass(frozen=True, eq=False)
class System:
    """One selection of a trajectory's atoms. ``folded`` ones keep their shape throughout."""

    runs: list
    dt: float
    molecule: pdg.molecules.Molecule
    folded: bool

    def lags(self):
        longest = min(max(map(len, self.runs)) // (3 if self.folded else 4), LONGEST_PS / self.dt)
        return [2**power for power in range(20) if 2**power <= max(longest, 1)]

    @functools.cache  # noqa: B019
    def mobility(self, lag):
        """The mean squared step of each atom."""
        pairs = LaggedPairs.of(self.runs, lag, 1.0, True)
        rows = np.linspace(0, len(pairs) - 1, min(len(pairs), 256)).astype(int)
        return pairs.steps(rows).increment.square().mean(0).view(-1, 3).sum(1)

    @functools.cache  # noqa: B019
    def pattern(self, lag):
        """The mobility, drawn residue by residue towards the square of 1 / Σ d⁻².

        Ten short runs, some of them in a complex or a membrane, say too little about burial.
        """
        alpha = np.array(self.molecule.names) == "CA"
        owner = residues(self.molecule)[0]
        x = torch.tensor(self.runs[0][0, alpha])
        usual = self.mobility(lag)
        contacts = torch.cdist(x, x).fill_diagonal_(torch.inf).pow(-2).sum(1)
        change = torch.zeros(owner.max() + 1).double()
        change[owner[alpha]] = -2 * contacts.log() - usual[alpha].log()
        change[owner[alpha]] -= change[owner[alpha]].mean()
        return usual * (SHRINK * change[owner]).exp()

    def example(self, atoms, rng, shortest_ps=0):
        """As many frames as hold about so many atoms, each with steps to several others."""
        lag = rng.choice([lag for lag in self.lags() if lag * self.dt >= shortest_ps])
        starts, ends = [], []
        runs = [run for run in self.runs if len(run) > 3 * lag]
        for _ in range(max(1, round(atoms / len(self.molecule)))):
            run = runs[rng.integers(len(runs))]
            frame = rng.integers(len(run))
            shifts = np.rint(lag * np.array(STEPS_PER_FRAME))
            shifts = np.where((frame + shifts >= 0) & (frame + shifts < len(run)), shifts, -shifts)
            starts.append(run[frame])
            ends.append(run[frame + shifts.astype(int)])
        x, y = (torch.tensor(np.array(part)).double() for part in (starts, ends))
        steps = internal_increment(x.repeat_interleave(y.shape[1], 0), y.flatten(0, 1))
        molecule = disguised(self.molecule, rng)
        return self, molecule, lag, x.float(), steps.view(*y.shape[:2], -1)


def disguised(molecule, rng):
    """As ligands and bare arrays come: with no residue types, rare elements or missing bonds."""
    if rng.random() < 0.5:
        molecule = replace(molecule, residue_names=())
    if rng.random() < 0.3:
        rare = {"S": "P", "C": "", "N": "", "O": ""}
        hidden = rng.random(len(molecule)) < rng.choice([0.05, 0.05, 1])
        elements = [
            rare.get(e, e) if h else e for e, h in zip(molecule.elements, hidden, strict=True)
        ]
        molecule = replace(molecule, elements=elements)
    if rng.random() < 0.15:
        molecule = replace(molecule, bonds=[b for b in molecule.bonds if rng.random() > 0.02])
    return molecule


def selections(trajectory, folded):
    """The trajectory's systems: with all atoms, heavy ones, the backbone and the trace."""
    molecule = trajectory.molecule
    names = np.array(trajectory.molecule.names)
    masks = {
        "all": names != "",
        "heavy": np.array(molecule.elements) != "H",
        "backbone": np.isin(names, BACKBONE),
        "trace": names == "CA",
    }
    systems = {}
    for kind, mask in masks.items():
        part = molecule.take(np.flatnonzero(mask))
        if kind == "trace":
            spacing = np.linalg.norm(np.diff(trajectory.runs[0][0, mask], axis=0), axis=1)
            part = replace(part, bonds=[(i, i + 1) for i in np.flatnonzero(spacing < 4.5)])
        systems[kind] = System(
            [run[:, mask] for run in trajectory.runs], trajectory.dt, part, folded
        )
    return systems


def without_test_blocks(trajectory):
    """Without the time blocks on which `analyze` scores Γ, so that those scores stay fair."""
    pairs = LaggedPairs.of(trajectory.runs, 1, 1.0, True)
    held = pairs.split(0.1)[1]
    frames = np.concatenate(trajectory.runs)
    kept = np.setdiff1d(np.arange(len(frames)), np.r_[held.first, held.second])
    cuts = np.flatnonzero((np.diff(kept) > 1) | (np.diff(pairs.frames.run_of(kept)) > 0)) + 1
    return replace(
        trajectory, runs=[frames[rows] for rows in np.split(kept, cuts) if len(rows) > 8]
    )


def simulated_proteins():
    by_name = {}
    for folder in sorted((public_data() / "proteins/train").iterdir()):
        trajectory = pdg.molecules.read(sorted(folder.glob("*.xtc")), folder / "top.pdb")
        by_name[folder.name] = selections(trajectory, folded=True)
    return by_name


class Mixture:
    """What the training loop draws from."""

    def __init__(self, peptides):
        data = public_data()
        read = pdg.molecules.read
        self.proteins = list(simulated_proteins().values())
        ala2, chignolin = data / "md/ala2", data / "md/chignolin"
        alanine = read(sorted(ala2.glob("*.dcd"))[:5], ala2 / "ala2.pdb", "all")
        hairpin = read(sorted(chignolin.glob("*.dcd")), chignolin / "traj_0.pdb", "all", "5ns")
        self.alanine, self.hairpin = (
            selections(without_test_blocks(t), False) for t in (alanine, hairpin)
        )
        self.peptides = [
            selections(read([np.load(file)], file.with_suffix(".pdb"), "all", 1.0), False)
            for file in sorted(peptides.glob("peptide-*.npy"))
        ]
        every = [*self.proteins, self.alanine, self.hairpin, *self.peptides]
        self.sizes = sum(len(run) for kinds in every for run in kinds["heavy"].runs), 0
        self.identity = repr(self.sizes)

    def batch(self, step, rng, ranks):
        """All processes take the same systems, so that none waits for another."""
        shared = np.random.default_rng(step)

        def protein(kind, power):
            sizes = np.array([len(kinds[kind].molecule) for kinds in self.proteins]) ** power
            return self.proteins[shared.choice(len(sizes), p=sizes / sizes.sum())][kind]

        if step % 2:
            chosen = [(protein(shared.choice(["heavy", "heavy", "heavy", "backbone"]), -0.7), 1)]
        else:
            peptide = self.peptides[shared.integers(len(self.peptides))]
            kind = shared.choice(["heavy", "all", "backbone", "trace"], p=[0.8, 0.1, 0.05, 0.05])
            second = (self.hairpin[kind], 180) if step % 4 else (self.alanine["heavy"], 240)
            chosen = [(peptide[kind if kind != "trace" else "heavy"], 130), second]
        chosen.append((protein("trace", 0.3), 100))
        return [system.example(atoms, rng) for system, atoms in chosen]

    def held_out(self):
        """Fixed examples of the training data, which only follow the progress."""
        rng = np.random.default_rng(0)
        for kinds in self.proteins[:4]:
            yield [kinds[kind].example(200, rng) for kind in ("trace", "heavy")]
        yield [kinds["heavy"].example(200, rng) for kinds in (self.alanine, self.hairpin)]

    def loss(self, model, examples):
        return torch.stack([example_loss(model.backbone, *example) for example in examples])


def example_loss(network, system, molecule, lag, x, steps, *, pattern=PATTERN):
    """The likelihood finds the stiff directions. The other terms weigh the few soft ones."""
    usual = system.mobility(lag)
    gamma = network(x, molecule, lag * system.dt)
    seed = int(steps.abs().sum() * 1e4)
    terms = match(gamma, steps, 1e-3 * float(usual.mean()) / 3, seed)
    squares = steps.square().mean(1).unflatten(1, (-1, 3)).sum(2)
    loss = (
        terms.nll / steps.shape[2]
        + FROBENIUS * (0.3 if system.folded else 1) * terms.distance / usual.sum() ** 2
    )
    loss = loss + MOBILITY * (terms.mobility.log() + squares / terms.mobility).mean(1)
    if system.folded:  # which atoms move is known better than how far, which force fields dispute
        error = (terms.mobility / system.pattern(lag)).log()
        loss = loss + pattern * (error.var(1) + 0.2 * error.mean(1).square())
    return loss.mean()
