"""Reading structure files: crystals, complexes, ensembles and assemblies."""

import gemmi
import numpy as np
import pytest
from MDAnalysisTests import datafiles
from pdb_text import at, hetero, in_chain, models, number, place, protease, with_b
from scipy.spatial.transform import Rotation

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.structures import read_structure

FIRST = protease(30)
SECOND = protease(30, "B")
TWOFOLD = """\
REMARK 350 BIOMOLECULE: 1
REMARK 350 APPLY THE FOLLOWING TO CHAINS: A
REMARK 350   BIOMT1   1  1.000000  0.000000  0.000000        0.00000
REMARK 350   BIOMT2   1  0.000000  1.000000  0.000000        0.00000
REMARK 350   BIOMT3   1  0.000000  0.000000  1.000000        0.00000
REMARK 350   BIOMT1   2 -1.000000  0.000000  0.000000      -10.00000
REMARK 350   BIOMT2   2  0.000000 -1.000000  0.000000        0.00000
REMARK 350   BIOMT3   2  0.000000  0.000000  1.000000        0.00000
"""


def assert_same(structure, expected):
    assert structure.atoms.molecule == expected.atoms.molecule
    np.testing.assert_allclose(structure.atoms.pos, expected.atoms.pos, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_turned_crystal_is_not_torn_by_its_old_cell(saved, seed):
    with open(datafiles.PDB_full) as file:
        lines = file.readlines()
    turn = Rotation.random(random_state=seed)
    atoms = [at(x, turn.apply(place(x))) for x in lines if x.startswith(("ATOM", "HETATM"))]
    cell = [line for line in lines if line.startswith("CRYST1")]
    assert_same(read_structure(saved(cell + atoms), None), read_structure(saved(atoms), None))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.pdb", models(FIRST, SECOND)),
        ("a.PDB1", models(FIRST, [in_chain(line, "A") for line in SECOND])),
        ("a.pdb", [*FIRST, "END\n", *SECOND, "END\n"]),
    ],
    ids=["models", "assembly file", "end between"],
)
def test_the_parts_of_a_complex_are_joined(saved, name, lines):
    structure = read_structure(saved(lines, name), None)
    assert_same(structure, read_structure(saved(FIRST + SECOND), None))
    assert "2 parts, as chains A, B" in structure.selection


def test_the_models_of_an_ensemble_are_kept_apart(saved):
    moved = [at(line, place(line) + 0.5) for line in FIRST]
    structure = read_structure(saved(models(FIRST, moved)), None)
    assert_same(structure, read_structure(saved(FIRST), None))
    np.testing.assert_allclose(structure.models[1] - structure.models[0], 0.5, atol=1e-3)
    assert "first of 2 models" in structure.selection


def test_an_assembly_is_pointed_out_and_built(saved):
    file = saved([TWOFOLD, *FIRST])
    alone = read_structure(file, None)
    built = read_structure(file, None, assembly=True)
    assert ("--assembly" in alone.notes[0], built.notes) == (True, [])
    copy = alone.atoms.pos * [-1, -1, 1] - [10, 0, 0]
    np.testing.assert_allclose(built.atoms.pos, np.r_[alone.atoms.pos, copy], atol=1e-3)
    with pytest.raises(InputError, match="describes no assembly"):
        read_structure(saved(FIRST), None, assembly=True)


def test_membrane_markers_and_bound_waters_are_dropped(saved):
    markers = [hetero("N", "DUM", 700 + n, place(FIRST[n]) + 0.1, "N") for n in range(5)]
    water = hetero("O", "HOH", 800, place(FIRST[0]) - 0.8, "O")
    structure = read_structure(saved([*FIRST, *markers, water]), None)
    assert_same(structure, read_structure(saved(FIRST), None))


def test_a_selection_by_b_factor_works_in_mmcif(saved):
    plain = saved([with_b(x, 3 * number(x)) for x in FIRST])
    file = saved([], "a.cif")
    gemmi.read_structure(str(plain)).make_mmcif_document().write_file(str(file))
    structure = read_structure(file, "name CA and prop tempfactor > 50")
    assert list(structure.atoms.molecule.residue_ids) == [*range(17, 31)]
