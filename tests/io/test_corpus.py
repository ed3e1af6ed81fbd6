"""The proteins that come with MDAnalysisTests, in every format."""

import importlib.util
from pathlib import Path

import MDAnalysis
import numpy as np
import pytest
from MDAnalysisTests import datafiles

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.molecules import read
from pyg_diffgeo.structure.molecule import alpha_carbons, residues

DATA = Path(datafiles.PSF).parent
pytestmark = pytest.mark.filterwarnings("ignore")

RUNS = {  # residues, frames and ps between them, as each format stores it or does not
    "adk_dims.dcd adk.psf": (214, 98, 1),
    "adk_dims2.dcd adk_notop.psf": (214, 102, 1),
    "adk_gbis_tmd-fast1_NAMD.dcd adk_closed_NAMD.psf": (214, 100, 0.01),
    "adk_open.coor adk.psf": (214, 1, None),
    "adk_oplsaa.trr adk_oplsaa.tpr": (214, 10, 100),
    "adk_oplsaa.xtc adk_oplsaa.pdb": (214, 10, 100),
    "aux_edr.xtc aux_edr.tpr": (129, 4, 0.02),
    "cobrotoxin.xtc cobrotoxin.tpr": (62, 3, 50),
    "cobrotoxin.trr cobrotoxin.pdb": (62, 3, 50),
    "2r9r-1b.xyz.bz2 2r9r-1b.psf": (152, 10, None),
    "analysis/YiiP_lipids.xtc analysis/YiiP_lipids.gro.gz": (564 + 8, 5, 20_000),  # with its zinc
    "Amber/ache.mdcrd Amber/ache.prmtop": (14, 11, None),
    "windows/WIN_ache.mdcrd Amber/ache.prmtop": (14, 11, None),
    "Amber/bala.trj Amber/bala.prmtop": (3, 30, None),
    "Amber/bala.ncdf Amber/bala.prmtop": (3, 30, None),
    "Amber/tz2.truncoct.nc Amber/tz2.truncoct.parm7.bz2": (13, 10, None),
    "Amber/capped-ala.mdcrd.bz2 Amber/capped-ala.prmtop": (3, 11, None),
    "Amber/posfor.ncdf Amber/posfor.top": (29, 2, 0.02),
    "Amber/parmed_ala2_solv.rst7 Amber/parmed_ala2_solv.parm7": (2, 1, None),
    "Amber/cpptraj_traj.nc Amber/cpptraj_traj.prmtop": (5, 3, None),
    "lammps/ifabp_apo_100mM.dcd lammps/ifabp_apo_100mM.data.bz2": (131, 5, 0.5),
    "gromos11/gromos11_traj_vac_1.trc.gz gromos11/gromos11_traj_vac.pdb.gz": (5, 3, 20),
    "gromos11/gromos11_traj_solv.trc.gz gromos11/gromos11_traj_solv.pdb.gz": (5, 2, 20),
    "nmr_neopetrosiamide.pdb": (28, 24, None),
    "1osm.pdb.gz": (185, 1, None),
}
STRUCTURES = """adk_closed.dms adk_closed_domains.dms adk_closed.pdb adk_open.pqr adk_open.crd
1ubq-less-optional.mmtf 3NJW-onlyrequired.mmtf 1a28.pdb.gz 19hc.pdb.gz 1hvr.pdb 4E43.pdb 5a7u.pdb
6msm.pdb.bz2 pdbqt_inputpdbqt.pdbqt testENT.ent A6PA6_alpha.pdb contacts/villin_*.gro.bz2
capping/aaqaa.gro capping/maestro*.pdb merge/2zmm/protein.pdb cobrotoxin_dry_neutral_0.pdb
mmcif/1BD2.*.gz mmcif/5PTI.cif.gz mmcif/1YJP.cif mmcif/7ETN.cif.gz tprs/2lyz_gmx_*[046].tpr
tprs/ab42_gmx_4.6.tpr 1A2C.pqr dssp/[1-4]???[A-Z].pdb.gz"""
REFUSED = {
    "adk.psf": "no coordinates",
    "adk_dims.dcd adk_notop_BAD.psf": "not valid PSF",
    "adk_dims.dcd gromacs_ala10.top": "Could not find .*forcefield.itp",
    "1grm_elNemo_mode7.pdb.bz2": "impossible lengths",
    "gromos11/gromos11_truncOcta_vac.trc.gz gromos11/gromos11_traj_vac.pdb.gz": "octahedral",
}


def opened(names):
    paths = [DATA / name for name in names.split()]
    if not all(path.exists() for path in paths):
        pytest.skip("this release of MDAnalysisTests lacks the file")
    return read(*paths)


@pytest.mark.parametrize("names", RUNS)
def test_trajectories(names):
    trajectory = opened(names)
    (run,) = trajectory.runs
    bonds = np.array(trajectory.molecule.bonds)
    assert (len(residues(trajectory.molecule)[1]), len(run), trajectory.dt) == RUNS[names]
    assert not {"H", ""} & set(trajectory.molecule.elements)
    assert np.linalg.norm(run[:, bonds[:, 0]] - run[:, bonds[:, 1]], axis=2).max() < 2.8


@pytest.mark.parametrize("pattern", STRUCTURES.split())
def test_each_residue_of_a_structure_has_one_alpha_carbon(pattern):
    for path in sorted(DATA.glob(pattern)):
        molecule = read(path).molecule
        universe = MDAnalysis.Universe(str(path), to_guess=())
        peer = universe.select_atoms("name CA and same residue as name N").residues
        owners = residues(molecule)[0][alpha_carbons(molecule)]
        assert len(owners) == len(set(owners)) == len(peer), path


@pytest.mark.parametrize("names", REFUSED)
def test_refusals_name_the_cause(names):
    with pytest.raises(InputError, match=REFUSED[names]):
        opened(names)


@pytest.mark.parametrize(
    ("names", "package"),
    [
        ("example.gsd", "gsd"),
        ("cobrotoxin.h5md cobrotoxin.tpr", "h5py"),
        ("coordinates/test.tng cobrotoxin.tpr", "pytng"),
    ],
)
def test_a_missing_reader_is_named(names, package):
    if importlib.util.find_spec(package):
        pytest.skip(f"{package} is installed")
    with pytest.raises(InputError, match=f"pip install {package}"):
        opened(names)
