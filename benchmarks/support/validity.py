"""Faults of protein conformations, by the names of their atoms and apart from the library."""

import itertools
from collections import defaultdict

import numpy as np
from scipy.spatial import cKDTree

AROMATIC = "CB CG CD1 CD2 CE1 CE2 CZ"
PLANAR = {
    "PHE": AROMATIC,
    "TYR": AROMATIC + " OH",
    "TRP": "CB CG CD1 CD2 NE1 CE2 CE3 CZ2 CZ3 CH2",
    "HIS": "CB CG ND1 CD2 CE1 NE2",
    "ARG": "CD NE CZ NH1 NH2",
    "ASP": "CB CG OD1 OD2",
    "ASN": "CB CG OD1 ND2",
    "GLU": "CG CD OE1 OE2",
    "GLN": "CG CD OE1 NE2",
}
CENTRES = {"THR": "CB CA OG1 CG2", "ILE": "CB CA CG1 CG2", "VAL": "CB CA CG1 CG2",
           "LEU": "CG CB CD1 CD2"}  # fmt: skip


def lengths(x, pairs):
    pairs = np.array(pairs)
    return np.linalg.norm(x[..., pairs[:, 0], :] - x[..., pairs[:, 1], :], axis=-1)


def groups(molecule):
    """The atoms of the planar groups, of the chiral centres, and of the peptide bonds."""
    keys = [*zip(molecule.chains, molecule.residue_ids, molecule.insertions, strict=True)]
    tables = defaultdict(dict)
    for atom, key in enumerate(keys):
        tables[key][molecule.names[atom]] = atom
    planes, centres, peptides = [], [], []
    for table in tables.values():
        kind = molecule.residue_names[min(table.values())]
        wanted = [(planes, PLANAR.get(kind)), (centres, CENTRES.get(kind)), (centres, "CA N C CB")]
        for groups, names in wanted:
            if names and set(names.split()) <= set(table):
                groups.append([table[name] for name in names.split()])
    for bond in molecule.bonds:
        for c, n in (bond, bond[::-1]):
            before, after = tables[keys[c]], tables[keys[n]]
            is_peptide = (molecule.names[c], molecule.names[n]) == ("C", "N")
            if is_peptide and {"CA", "O"} <= set(before) and "CA" in after:
                peptides.append([before["CA"], c, n, after["CA"]])
                planes.append([*peptides[-1], before["O"]])
    return planes, np.array(centres, int).reshape(-1, 4), np.array(peptides, int).reshape(-1, 4)


def close_pairs(molecule, x, distance):
    return cKDTree(x).query_pairs(distance) - set(molecule.bonds)


def angle_ends(molecule):
    """Pairs that are bonded to one atom. The oxygens of a carboxylate are 2.2 Å apart."""
    partners = defaultdict(list)
    for a, b in molecule.bonds:
        partners[a].append(b)
        partners[b].append(a)
    return {
        pair for atoms in partners.values() for pair in itertools.combinations(sorted(atoms), 2)
    }


def faults(molecule, references, frames):
    """The worst of each kind, against the range of the ``references`` ``[M, atoms, 3]``."""
    planes, centres, peptides = groups(molecule)
    exempt = angle_ends(molecule)
    seen, measured = (lengths(x, molecule.bonds) for x in (references, frames))

    def handedness(x):
        return np.sign(np.linalg.det(x[:, centres[:, 1:]] - x[:, centres[:, :1]]))

    def is_trans(x):
        bonds = np.diff(x[:, peptides], axis=2)
        return (np.cross(bonds[:, :, :2], bonds[:, :, 1:]).prod(2).sum(2)) < 0

    def changed(measure):
        return int((measure(frames)[:, None] != measure(references)).all(1).sum())

    offsets = (frames[:, atoms] - frames[:, atoms].mean(1, keepdims=True) for atoms in planes)
    bends = (np.linalg.svd(each)[1][:, 2].max() / each.shape[1] ** 0.5 for each in offsets)
    return {
        "bond": float(np.abs(measured - measured.clip(seen.min(0), seen.max(0))).max()),
        "mirrored": changed(handedness),
        "isomerised": changed(is_trans),
        "planarity": float(max(itertools.chain([0], bends))),
        "clashes": float(np.mean([len(close_pairs(molecule, x, 2.2) - exempt) for x in frames])),
    }
