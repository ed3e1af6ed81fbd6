"""A time is used only where it is stored and plausible, and no pair of frames spans a jump."""

import shutil
import struct
import warnings

import MDAnalysis
import mdtraj
import numpy as np
import pytest

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.molecules import read

FILES, TOP = pdg.datasets.alanine_dipeptide()
pytestmark = pytest.mark.filterwarnings("ignore:::MDAnalysis")


@pytest.fixture(scope="module")
def run():
    return mdtraj.load(FILES[0], top=TOP)[:600]


@pytest.mark.parametrize("kind", ["cut", "strided", "chain", "memory", "HDF5", "no interval"])
def test_frame_numbers_are_no_times(run, kind, tmp_path):
    files = [str(tmp_path / f"{name}.dcd") for name in "ab"]
    run[:300].save(files[0])
    run[300:].save(files[1])
    counted = mdtraj.load(files[0], top=TOP)
    counted[::2].save(tmp_path / "a.h5")
    raw = bytearray((tmp_path / "a.dcd").read_bytes())
    struct.pack_into("i", raw, 16, 0)
    (tmp_path / "c.dcd").write_bytes(raw)
    item = {
        "cut": lambda: counted[100:],
        "strided": lambda: counted[::2],
        "chain": lambda: MDAnalysis.Universe(TOP, files),
        "memory": lambda: MDAnalysis.Universe(TOP, files[0], in_memory=True, in_memory_step=2),
        "HDF5": lambda: tmp_path / "a.h5",
        "no interval": lambda: tmp_path / "c.dcd",
    }[kind]()
    with pytest.warns(DiffGeoWarning, match="times are in frames"):
        trajectory = read(item, TOP)
    assert (trajectory.dt, len(trajectory.runs)) == (None, 1)


def test_stored_times_survive_in_objects(run, tmp_path):
    file = shutil.copy(FILES[0], tmp_path)  # MDAnalysis leaves an index beside it
    assert read(run[100::2]).dt == 2
    assert read(MDAnalysis.Universe(TOP, file, in_memory=True, in_memory_step=3)).dt == 3


def test_a_clock_that_is_too_fast_for_the_atoms(data, tmp_path):
    top = data / "md/chignolin/traj_0.pdb"
    slow = mdtraj.load(data / "md/chignolin/traj_1.dcd", top=top)
    slow.save(tmp_path / "a.xtc")
    with pytest.warns(DiffGeoWarning, match="not plausible"):
        read(tmp_path / "a.xtc", top)
    with pytest.warns(DiffGeoWarning, match="the given 5000 ps is used"):
        assert len(read(tmp_path / "a.xtc", top, dt="5ns").runs) == 1


def test_swaps_of_replicas_are_found(data):
    top = data / "md/ala2/ala2.pdb"
    rng = np.random.default_rng(0)
    runs = np.stack(
        [read(data / f"md/ala2/trajectory-{n}.dcd", top, "all").runs[0][:9000] for n in range(4)]
    )
    replica = np.repeat(rng.integers(4, size=3000), 3)
    with pytest.warns(DiffGeoWarning, match="replica exchange|a jump in the coordinates"):
        trajectory = read(runs[replica, np.arange(9000)], top, dt=1)
    cuts = set(np.cumsum([*map(len, trajectory.runs)])[:-1])
    swaps = set(np.flatnonzero(np.diff(replica)) + 1)
    assert len(swaps - cuts) <= 0.002 * len(swaps)
    assert len(cuts - swaps) <= 0.002 * len(swaps)


def test_real_runs_have_no_jumps(data):
    folders = [*(data / "md").iterdir(), *(data / "proteins").glob("*/*")]
    for folder in folders:
        files = sorted([*folder.glob("*.xtc"), *folder.glob("*.dcd")])[:2]
        tops = [*folder.glob("*.pdb")]
        if files and tops:
            with warnings.catch_warnings(action="ignore"):
                notes = read(files, tops[0]).warnings
            assert not [note for note in notes if "jump" in note or "plausible" in note]
