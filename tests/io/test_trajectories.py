"""Reading trajectories in many formats, against mdtraj."""

import shutil
import sys
import warnings

import MDAnalysis
import mdtraj
import numpy as np
import pytest
import torch
from MDAnalysisTests import datafiles

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import read
from pyg_diffgeo.structure.rigid import internal_increment

FILES, TOP = pdg.datasets.alanine_dipeptide()
pytestmark = pytest.mark.filterwarnings("ignore:::MDAnalysis")


def quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DiffGeoWarning)
        return read(*args, **options)


@pytest.fixture(scope="module")
def short():
    return mdtraj.load(FILES[0], top=TOP)[:40]


def saved(trajectory, path, time=None):
    copy = trajectory[:]
    copy.time = trajectory.time if time is None else np.asarray(time, float)
    copy.save(str(path))
    return path


def test_the_bundled_runs_match_mdtraj_and_cross_often(alanine):
    peer = mdtraj.load(FILES, top=TOP)
    heavy = peer.atom_slice(peer.topology.select("not element H"))
    np.testing.assert_allclose(np.concatenate(alanine.runs), 10 * heavy.xyz, atol=1e-4)
    assert set(alanine.molecule.bonds) == {
        tuple(sorted((a.index, b.index))) for a, b in heavy.top.bonds
    }
    assert (alanine.dt, alanine.warnings) == (1.0, [])
    assert sum(path.stat().st_size for path in TOP.parent.iterdir()) <= 3e6
    psi = np.degrees(mdtraj.compute_psi(peer)[1][:, 0])
    beta = psi[(np.abs(psi + 20) < 40) | (psi > 130)] > 130
    assert np.count_nonzero(np.diff(beta)) > 100


def test_universes_mdtraj_objects_and_arrays(short, tmp_path):
    universe = MDAnalysis.Universe(TOP, saved(short, tmp_path / "a.xtc"))
    universe.trajectory[7]
    exact = read(tmp_path / "a.xtc", TOP, "all")
    for item, top in [
        (universe, None),
        (short, None),
        (10 * short.xyz, TOP),
        (10 * short.xyz, None),
    ]:
        trajectory = read(
            item, top, None if top is None and hasattr(item, "shape") else "all", dt=1
        )
        np.testing.assert_allclose(trajectory.runs[0], exact.runs[0], atol=1e-4)
        assert trajectory.molecule.bonds == exact.molecule.bonds
    assert universe.trajectory.frame == 7
    assert read(universe.select_atoms("resname ALA")).molecule.names == ("N", "CA", "CB", "C", "O")


@pytest.mark.parametrize(
    "ending", ["xtc", "trr", "dcd", "nc", "gro", "xyz", "pdb.gz", "h5", "lammpstrj"]
)
def test_one_run_in_many_formats(data, ending):
    folder = data / "formats" / "ala2_many_formats"
    exact = 10 * mdtraj.load(folder / "frame0.xtc", top=folder / "native.pdb").xyz
    trajectory = quietly(folder / f"frame0.{ending}", folder / "native.pdb", "all")
    run = trajectory.runs[0]
    if ending == "lammpstrj":  # MDAnalysis moves the box's corner to the origin
        run = run - run[:, :1] + exact[:, :1]
    np.testing.assert_allclose(run, exact, atol=0.011)
    assert trajectory.dt == (1.0 if ending in ("xtc", "trr", "nc", "gro", "h5") else None)


def test_hdf5_without_mdtraj_says_what_to_install(short, tmp_path, monkeypatch):
    path = saved(short, tmp_path / "a.h5")
    monkeypatch.setitem(sys.modules, "mdtraj", None)
    with pytest.raises(InputError, match="pip install mdtraj"):
        read(path)


@pytest.mark.parametrize("select", [None, "name CA"])
def test_split_lysozyme_equals_the_corrected_copy(data, select):
    folder = data / "formats" / "pbc_pair"
    top = folder / "1am7_protein.pdb"
    mended = read(folder / "1am7_uncorrected.xtc", top, select)
    peer = mdtraj.load(folder / "1am7_corrected.xtc", top=top)
    exact = 10 * peer.xyz[:, peer.top.select(select or "not element H")]
    assert internal_increment(torch.tensor(exact), torch.tensor(mended.runs[0])).abs().max() < 0.05


@pytest.mark.parametrize("top", [datafiles.GRO, datafiles.TPR])
def test_a_solvated_protein_in_a_triclinic_box(top):
    trace = read(datafiles.XTC, top, "name CA")
    assert trace.molecule.bonds == tuple((atom, atom + 1) for atom in range(213))
    assert np.linalg.norm(np.diff(trace.runs[0], axis=1), axis=2).max() < 4.1
    default = read(datafiles.XTC, top)
    assert len(default.molecule) == 1656
    assert "Dropped 11084 SOL, 4 NA+" in default.selection


def test_force_field_names_and_a_calcium_called_ca(short, tmp_path):
    lines = [line[:66] for line in TOP.read_text().replace("ALA", "HSP").splitlines()[:22]]
    extra = [("CA", "CA", 4, 9.0), ("OW", "SOL", 5, 15.0), ("CA", "CYX", 6, 30.0)]
    lines += [
        f"ATOM  {23 + n:5d} {name:<4s} {res:<3s} 1{resid:4d}    {x:8.3f}{0:8.3f}{0:8.3f}"
        "  1.00  0.00"
        for n, (name, res, resid, x) in enumerate(extra)
    ]
    (tmp_path / "a.pdb").write_text("\n".join(lines) + "\nEND\n")
    assert read(tmp_path / "a.pdb", select="all").molecule.elements[-3:] == ("Ca", "O", "C")
    assert set(read(tmp_path / "a.pdb").molecule.residue_names) == {"ACE", "HSP", "NME", "CYX"}


@pytest.mark.parametrize("select", [None, "not element H", "not type H"])
def test_a_pdb_with_no_elements_or_bonds(data, select):
    trajectory = read(data / "md/ala2/trajectory-0.dcd", data / "md/ala2/ala2.pdb", select)
    assert ("".join(trajectory.molecule.elements), len(trajectory.molecule.bonds)) == (
        "CCONCCCONC",
        9,
    )
    assert trajectory.dt == 1.0


def test_a_bounding_box_is_not_taken_for_a_cell(data):
    files = data / "md/ala2_biased/ala2.meta.xtc", data / "md/ala2_biased/ala2.pdb"
    exact = 10 * mdtraj.load(files[0], top=files[1]).xyz
    np.testing.assert_allclose(read(*files, "all").runs[0], exact, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "time"), [("a.dcd", None), ("a.xtc", np.zeros(40)), ("a.pdb", None)]
)
def test_placeholder_times_are_never_reported(short, tmp_path, name, time):
    path = saved(short, tmp_path / name, time)
    with pytest.warns(DiffGeoWarning, match="--dt"):
        assert read(path, TOP).dt is None
    assert read(path, TOP, dt="5ns").dt == 5000


def test_files_with_different_steps(short, tmp_path):
    files = [saved(short, tmp_path / f"{step}.xtc", step * np.arange(40)) for step in (2, 5)]
    with pytest.raises(InputError, match=r"2 ps between frames.*has 5"):
        read(files, TOP)
    with pytest.warns(DiffGeoWarning, match="the given 2 ps is used"):
        assert read(files, TOP, dt=2).dt == 2


def test_restarts_split_runs(short, tmp_path):
    frames = short[np.r_[0:10, 9:39]]
    path = saved(frames, tmp_path / "a.xtc", 2 * np.r_[0:10, 9:19, 50:60, 0:10])
    with pytest.warns(DiffGeoWarning, match="repeated frame at frame 10; a gap.*20; a reset.*30"):
        trajectory = read(path, TOP)
    assert ([len(run) for run in trajectory.runs], trajectory.dt) == ([10] * 4, 2.0)


@pytest.mark.parametrize("ending", ["xtc", "trr", "dcd", "gro", "xyz"])
@pytest.mark.parametrize("kept", [0.1, 0.8])
def test_a_file_cut_off_in_its_last_frame(short, tmp_path, ending, kept):
    sizes = [saved(short[:n], tmp_path / f"a.{ending}").stat().st_size for n in (39, 40)]
    path = tmp_path / f"a.{ending}"
    path.write_bytes(path.read_bytes()[: int(sizes[0] + kept * (sizes[1] - sizes[0]))])
    with pytest.warns(DiffGeoWarning, match="39 whole frames"):
        trajectory = read(path, TOP, "all", dt=1)
    np.testing.assert_allclose(trajectory.runs[0], 10 * short.xyz[:39], atol=0.011)


def test_topologies_that_do_not_fit(short, tmp_path):
    with pytest.raises(InputError, match="has 20 atoms, but the topology has 22"):
        read(saved(short.atom_slice(range(20)), tmp_path / "a.xtc"), TOP)
    swapped = 10 * short.xyz[:, np.r_[0:5, 15, 6:15, 5, 16:22]]
    for frames in (swapped, short.xyz):  # two oxygens exchanged; nm in place of Å
        with pytest.raises(InputError, match="impossible lengths"):
            read(frames, TOP)


def test_nothing_is_left_beside_the_input(tmp_path):
    folder = tmp_path / "données <b> 1"
    folder.mkdir()
    copies = [shutil.copy(FILES[0], folder / "é 1.xtc"), shutil.copy(TOP, folder)]
    assert len(read(*copies).runs[0]) == 4000
    assert len(list(folder.iterdir())) == 2


def test_large_selections_stay_on_disk(alanine, monkeypatch):
    monkeypatch.setattr("pyg_diffgeo.io.trajectories.reading._IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("pyg_diffgeo.io.trajectories.reading._CHUNK_ATOMS", 7000)
    run = read(FILES[:2], TOP).runs[1]
    assert isinstance(run, np.memmap)
    np.testing.assert_array_equal(run, alanine.runs[1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("missing.xtc", TOP), "not a file"),
        ((FILES[0],), "--top"),
        ((__file__, TOP), "cannot be read as a trajectory"),
        ((FILES[0], TOP, "name and and"), "MDAnalysis syntax"),
        ((FILES[0], TOP, "resname GLY"), "keeps 0 of 22 atoms.*1 ALA"),
        ((np.full((3, 22, 3), np.nan), TOP), "first in frame 0"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(InputError, match=words):
        read(*arguments)
