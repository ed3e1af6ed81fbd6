"""The structures under `proteins/more/` with their labels, split by sequence similarity."""

import gzip
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components

from benchmarks.support.harness import public_data
from pyg_diffgeo.molecules import Molecule
from pyg_diffgeo.nn.backbones.protein_gnn import B_PER_MOBILITY
from pyg_diffgeo.structure.bonds import from_numbers
from pyg_diffgeo.structure.molecule import alpha_carbons
from pyg_diffgeo.structure.rigid import mean_structure, superpose

NUMBERS = {"C": 6, "N": 7, "O": 8, "S": 16}
WORD = 4  # residues
RELATED = 0.08  # of the shorter sequence's words: what two of about 50% identity share
TAG = 0.02  # a word that is in a larger share of all sequences is from a purification tag
HELD_OUT = {"test": 12, "validation": 12}  # mdCATH domains
VALIDATION_SHARE = 0.1  # of the other families
LIKE_SIZES = 5  # places in the order of size
LEAST_SPREAD = 0.1  # of the log of a label; less is one value written for all atoms


@dataclass(frozen=True, eq=False)
class Labelled:
    """Conformations `[M, atoms, 3]` with each atom's mean squared fluctuation in Å²."""

    name: str
    kind: str
    molecule: Molecule
    pos: torch.Tensor
    mobility: torch.Tensor

    @property
    def is_trace(self):
        return set(self.molecule.names) == {"CA"}

    def take(self, atoms):
        molecule = self.molecule.take(atoms)
        return replace(
            self, molecule=molecule, pos=self.pos[:, atoms], mobility=self.mobility[atoms]
        )

    def trace(self):
        if self.is_trace:
            return self
        alpha = alpha_carbons(self.molecule)
        names = [self.molecule.residue_names[atom] for atom in alpha]
        molecule = trace_molecule(names, self.pos[0, alpha].numpy())
        return replace(
            self, molecule=molecule, pos=self.pos[:, alpha], mobility=self.mobility[alpha]
        )


class Pool:
    """Structures to draw from. Small ones come more often, since they cost less."""

    def __init__(self, structures):
        self.structures = sorted(structures, key=lambda structure: len(structure.molecule))
        self.chances = np.array([len(structure.molecule) for structure in self.structures]) ** -0.5

    def draw(self, shared, own):
        """The `shared` generator picks a size, so that no process waits for another."""
        place = shared.choice(len(self.chances), p=self.chances / self.chances.sum())
        near = self.structures[max(place - LIKE_SIZES, 0) : place + LIKE_SIZES + 1]
        return near[own.integers(len(near))]


def trace_molecule(residue_names, pos):
    count = len(pos)
    bare = from_numbers(np.full(count, 6), pos.astype(float), None)
    return replace(
        bare, names=["CA"] * count, residue_names=residue_names, residue_ids=range(count)
    )


def traces(file, kind):
    arrays = np.load(public_data() / "proteins/more" / file)
    for name in sorted({key.rpartition("/")[0] for key in arrays}):
        pos = torch.tensor(arrays[f"{name}/pos"]).float()
        if kind == "nmr":
            fitted = superpose(pos, mean_structure(pos))
            mobility = fitted.var(0).sum(1)
        elif kind == "crystal":
            mobility = torch.tensor(arrays[f"{name}/b_factor"]).float() / B_PER_MOBILITY
        else:
            mobility = torch.tensor(arrays[f"{name}/rmsf"]).float().square()
        pos = pos.view(-1, len(mobility), 3)
        molecule = trace_molecule(arrays[f"{name}/residues"], pos[0].numpy())
        yield Labelled(name, kind, molecule, pos, mobility)


def heavy_atoms(name, lines):
    """From the lines of a PDB file of one protein."""
    atoms = [line for line in lines if line[:4] == "ATOM" and line[12:16].strip()[0] in NUMBERS]
    columns = ((30, 38), (38, 46), (46, 54), (60, 66))
    values = np.array([[line[a:b] for a, b in columns] for line in atoms], float)
    names = [line[12:16].strip() for line in atoms]
    bare = from_numbers(np.array([NUMBERS[name[0]] for name in names]), values[:, :3], None)
    molecule = replace(
        bare,
        names=names,
        residue_names=[line[17:20] for line in atoms],
        residue_ids=[int(line[22:26]) for line in atoms],
    )
    values = torch.tensor(values).float()
    return Labelled(name, "crystal", molecule, values[None, :, :3], values[:, 3] / B_PER_MOBILITY)


def crystals():
    for file in sorted((public_data() / "proteins/more/crystals").glob("*.pdb.gz")):
        with gzip.open(file, "rt") as lines:
            yield heavy_atoms(file.name.partition(".")[0], lines)


def families(structures):
    """A number for each structure, which relatives share: those with many words in common."""
    words = []
    for structure in structures:
        molecule = structure.molecule
        sequence = tuple(molecule.residue_names[atom] for atom in alpha_carbons(molecule))
        words.append({sequence[i : i + WORD] for i in range(len(sequence) - WORD + 1)})
    counts = Counter(word for own_words in words for word in own_words)
    column = {word: i for i, word in enumerate(counts) if counts[word] <= TAG * len(words)}
    pairs = [
        (row, column[w]) for row, own_words in enumerate(words) for w in own_words if w in column
    ]
    has = scipy.sparse.csr_matrix((np.ones(len(pairs)), np.transpose(pairs)))
    sizes = np.array([len(own_words) for own_words in words])
    return connected_components(
        (has @ has.T).toarray() >= RELATED * np.minimum.outer(sizes, sizes)
    )[1]


def split():
    """The structures for "train", "validation" and "test". No family is in two of them.

    The test families are those of some mdCATH domains. Only
    `benchmarks/molecules/flexibility.py` reads them.
    """
    structures = [
        *traces("mdcath_rmsf.npz", "simulation"),
        *traces("nmr.npz", "nmr"),
        *traces("crystal_traces.npz", "crystal"),
        *crystals(),
    ]
    structures = [
        one
        for one in structures
        if one.mobility.min() > 0 and one.mobility.log().std() > LEAST_SPREAD
    ]
    family = families(structures)
    rng = np.random.default_rng(0)
    part = np.where(rng.random(family.max() + 1) < VALIDATION_SHARE, "validation", "train")
    simulated = rng.permutation(np.unique(family[[one.kind == "simulation" for one in structures]]))
    part[simulated] = "train"
    part[simulated[: sum(HELD_OUT.values())]] = np.repeat([*HELD_OUT], [*HELD_OUT.values()])
    return {
        name: [one for one, its in zip(structures, part[family], strict=True) if its == name]
        for name in ("train", "validation", "test")
    }
