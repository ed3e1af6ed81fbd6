"""Measure the difference between exported slow coordinates in ``plumed driver`` and in torch.

Each periodic box is 20 Å wider than the atoms, and each frame is moved at random before it is
wrapped. The script needs PYG_DIFFGEO_DATA, and `plumed` on the PATH.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from MDAnalysisTests.datafiles import DCD, PSF

import pyg_diffgeo as pdg
from benchmarks.support import plumed_driver
from benchmarks.support.harness import header, public_data, row
from pyg_diffgeo.molecules import analyze, export, read

warnings.simplefilter("ignore")
FRAMES = 50


def system(folder):
    """The files and the topology of one public system."""
    files = sorted((public_data() / folder).iterdir())
    runs = [file for file in files if file.suffix in (".xtc", ".dcd")]
    return runs, next(file for file in files if file.suffix in (".pdb", ".gro"))


def cases():
    """A name, the analysed trajectory, and frames of all atoms in its topology."""
    for name, (files, top) in {
        "Alanine dipeptide": pdg.datasets.alanine_dipeptide(),
        "Adenylate kinase": ([DCD], PSF),
        "Trypsin and benzamidine": system("md/trypsin"),
    }.items():
        yield name, read(files, top), read(files[0], top, "all").runs[0]
    dimer = plumed_driver.two_chains(read(DCD, PSF))
    yield "Two touching copies of the kinase (made up)", dimer, dimer.runs[0]


header("System", "Coordinates", "Worst difference, cubic", "Triclinic")
for name, trajectory, every in cases():
    frames = np.array(every[:: 1 + len(every) // FRAMES], float)
    with tempfile.TemporaryDirectory() as folder:
        module = export(analyze(trajectory, geometry="none", progress=False), folder)
        ours = module(torch.tensor(frames)).numpy()
        printed = (plumed_driver.slow_coordinates(Path(folder), frames, skew=x) for x in (0, 0.3))
        row(name, ours.shape[1], *(np.abs(each - ours).max() for each in printed))
