"""What is an atom, of which element, in which residue and in which image."""

import shutil
from pathlib import Path

import MDAnalysis
import mdtraj
import numpy as np
import pytest
from MDAnalysis.lib.distances import apply_PBC
from MDAnalysisTests import datafiles

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.molecules import Molecule, read
from pyg_diffgeo.molecules.writers import write_pdb

FILES, TOP = pdg.datasets.alanine_dipeptide()
pytestmark = pytest.mark.filterwarnings("ignore")


def made(residues, **attributes):
    """A Universe from (residue name, {atom name: position})."""
    owner = [number for number, (_, atoms) in enumerate(residues) for _ in atoms]
    universe = MDAnalysis.Universe.empty(len(owner), len(residues), atom_resindex=owner)
    for name, values in {
        "names": [name for _, atoms in residues for name in atoms],
        "resnames": [name for name, _ in residues],
        "resids": range(1, len(residues) + 1),
        **attributes,
    }.items():
        universe.add_TopologyAttr(name, list(values))
    return universe.load_new(
        np.array([[x for _, atoms in residues for x in atoms.values()]], float) + 1
    )


def test_virtual_sites_and_carbons_named_like_chlorine():
    atoms = {"CL": (0, 0, 0), "CLP": (1.52, 0, 0), "OL": (2.1, 1.1, 0), "MCB1": (-0.3, 0.3, 0)}
    trajectory = read(made([("ALAD", atoms | {"CL1": (-1.0, -1.45, 0), "LP1": (2.3, 1.3, 0)})]))
    assert (trajectory.molecule.elements, len(trajectory.molecule.bonds)) == (
        ("C", "C", "O", "Cl"),
        3,
    )
    assert "2 virtual sites" in trajectory.selection


@pytest.mark.parametrize("elastic", [False, True])
def test_a_martini_protein(elastic):
    chain = [
        ("LYS", {"BB": (3.6 * n, 0, 0), "SC1": (3.6 * n, 3.3, 0), "SC2": (3.6 * n, 6.1, 0)})
        for n in range(6)
    ]
    net = {"bonds": [(0, 3), (0, 9), (3, 15)], "charges": [0] * 19} if elastic else {}
    molecule = read(made([*chain, ("W", {"W": (0, 0, 9)})], **net)).molecule
    sides = {(a, a + 1) for a in range(18) if a % 3 < 2}
    assert (set(molecule.elements), set(molecule.bonds)) == (
        {""},
        sides | {(a, a + 3) for a in range(0, 15, 3)},
    )


def test_lipids_of_three_residues_are_dropped():
    lipids = [
        (name, {"C1": (3 * part, 0, 5 * n), "C2": (3 * part + 1.5, 0, 5 * n)})
        for n in range(1, 25)
        for part, name in enumerate(["PA", "PC", "OL"])
    ]
    trajectory = read(made([("GLY", {"N": (0, 0, 0), "CA": (1.45, 0, 0)}), *lipids]))
    assert (len(trajectory.molecule), "Dropped 24 PA, 24 PC, 24 OL" in trajectory.selection) == (
        2,
        True,
    )


def test_an_array_in_nanometres_is_refused():
    with pytest.raises(InputError, match="nm by 10"):
        read(mdtraj.load(FILES[0], top=TOP).xyz[:20])


def test_an_mdcrd_in_a_truncated_octahedron(tmp_path):
    universe = MDAnalysis.Universe(
        datafiles.PRMncdf.replace("bala.prmtop", "tz2.truncoct.parm7.bz2"), datafiles.NCDFtruncoct
    )
    exact = read(universe).runs[0][0]
    lines = ["wrapped"]
    x = apply_PBC(universe.atoms.positions - exact.mean(0), universe.dimensions).ravel()
    lines += ["".join(f"{value:8.3f}" for value in x[n : n + 10]) for n in range(0, len(x), 10)]
    lines.append("".join(f"{value:8.3f}" for value in universe.dimensions[:3]))
    (tmp_path / "a.mdcrd").write_text("\n".join([*lines, *lines[1:], ""]))
    positions = read(tmp_path / "a.mdcrd", universe.filename).runs[0][0]
    np.testing.assert_allclose(positions - positions.mean(0), exact - exact.mean(0), atol=0.01)
    universe.atoms.write(tmp_path / "a.pdb", bonds=None)
    with pytest.raises(InputError, match="angles"):
        read(tmp_path / "a.mdcrd", tmp_path / "a.pdb")


def test_chains_codes_and_large_values_survive_a_pdb(tmp_path):
    chains = ["PROA"] * 2 + ["MEMA"] * 2
    codes = ["", "A", "", "B"]
    molecule = Molecule("CCCC", [], ["CA"] * 4, ["GLY"] * 4, [52] * 4, chains, codes)
    sizes = np.array([1.0, 1234.5, 5.0, 20_000.0])
    write_pdb(
        tmp_path / "a.pdb",
        molecule,
        9.0 * np.eye(4, 3),
        sizes[:, None, None] * np.eye(3) / (8 * np.pi**2),
    )
    atoms = MDAnalysis.Universe(tmp_path / "a.pdb").atoms
    assert ([*atoms.segids], [*atoms.icodes], len(set(atoms.chainIDs))) == (chains, codes, 2)
    np.testing.assert_allclose(atoms.tempfactors, sizes)
    assert (tmp_path / "a.pdb").read_text().count("\nTER") == 2


def test_no_link_and_no_side_file_is_needed(tmp_path, monkeypatch):
    monkeypatch.delattr(Path, "symlink_to")
    assert read(shutil.copy(FILES[0], tmp_path / "run_colvars.xtc"), TOP).molecule
    assert len([*tmp_path.iterdir()]) == 1


def test_an_itp_finds_what_it_includes(tmp_path):
    shutil.copy(datafiles.ITP, tmp_path / "chain.itp")
    (tmp_path / "all.itp").write_text('#include "chain.itp"\n')
    with pytest.raises(InputError, match="the topology has 63"):
        read(FILES[0], tmp_path / "all.itp")
