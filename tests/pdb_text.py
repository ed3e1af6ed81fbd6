"""Structures as the lines of a PDB file, for tests that edit them."""

import numpy as np
from MDAnalysisTests import datafiles


def protease(last=99, chain="A"):
    """The first residues of a chain of the crystal structure 4E43, with no alternate locations."""
    with open(datafiles.PDB_full) as file:
        atoms = [line for line in file if line[:4] == "ATOM" and line[21] == chain]
    return [x[:16] + " " + x[17:] for x in atoms if number(x) <= last and x[16] in " A"]


def number(line):
    return int(line[22:26])


def place(line):
    return np.array([float(line[i : i + 8]) for i in (30, 38, 46)])


def at(line, x):
    return f"{line[:30]}{x[0]:8.3f}{x[1]:8.3f}{x[2]:8.3f}{line[54:]}"


def with_b(line, value):
    return f"{line[:60]}{value:6.2f}{line[66:]}"


def in_chain(line, chain):
    return f"{line[:21]}{chain}{line[22:]}"


def trace(lines):
    return [line for line in lines if line[12:16] == " CA "]


def hetero(name, residue, serial, x, element):
    label = f"HETATM 9000 {name:^4} {residue:>3} A{serial:4}    "
    return at(f"{label}{'':24}  1.00 20.00          {element:>2}\n", x)


def models(*parts):
    return [x for n, part in enumerate(parts, 1) for x in (f"MODEL {n:8}\n", *part, "ENDMDL\n")]
