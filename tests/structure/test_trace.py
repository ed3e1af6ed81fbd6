"""The C-alpha trace, found from names or from bonds alone."""

from dataclasses import replace

import numpy as np
from MDAnalysisTests.datafiles import PDB_small

from pyg_diffgeo.io.structures import read_structure
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.trace import steps_to_end, trace_of


def test_bonds_alone_give_the_trace_that_the_file_names():
    named = read_structure(PDB_small, "(resid 1:20 or resid 31:40) and not name H*").atoms.molecule
    alpha = np.flatnonzero(np.array(named.names) == "CA")
    for molecule in (named, replace(named, names=())):
        trace = trace_of(molecule)
        assert trace.atoms.tolist() == alpha.tolist()
        assert [named.residue_ids[atom] for atom in alpha[trace.owner]] == [*named.residue_ids]
        assert [*map(tuple, trace.chain.bonds)] == [(i, i + 1) for i in range(29) if i != 19]
    assert steps_to_end(trace.chain)[17:23].tolist() == [2, 1, 0, 0, 1, 2]


def test_ethanol_has_no_trace():
    trace = trace_of(Molecule(["C", "C", "O"], [(0, 1), (1, 2)]))
    assert (len(trace.atoms), trace.owner.tolist()) == (0, [-1, -1, -1])
