"""The public trajectories, with their true time steps."""

from pyg_diffgeo.molecules import read

_FILES = {  # the runs, the topology, and the time step where the files lack it
    "ala2": ("*.dcd", "ala2.pdb", None),
    "bpti": ("run.xtc", "top.pdb", "250ns"),
    "chignolin": ("*.dcd", "traj_0.pdb", "5ns"),
    "glu7": ("glu7.xtc", "glu7.pdb", "500ps"),
    "pentapeptide": ("*.xtc", "top.pdb", None),
    "trypsin": ("*.xtc", "top.pdb", "1ns"),
}
BPTI_VISIT = slice(3261, 3376)


def trajectory(data, name, reverse=False, **options):
    pattern, top, dt = _FILES[name]
    files = sorted((data / "md" / name).glob(pattern), reverse=reverse)
    return read(files, data / "md" / name / top, dt=dt, **options)
