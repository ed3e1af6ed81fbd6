"""Made-up umbrella windows on a tilted double well, in the files of PLUMED and of Colvars."""

import numpy as np

KELVIN = 300
KT = 0.00831446262 * KELVIN  # kJ/mol
CENTERS = np.linspace(-1.6, 1.6, 15)
STIFFNESS = 100  # k in ½k(x − c)², in kT


def potential(x):
    """In kT."""
    return 4 * (x**2 - 1) ** 2 + x


def left_population():
    """By quadrature: 0.87."""
    x = np.linspace(-3, 3, 6000)
    density = np.exp(-potential(x))
    return density[x < 0].sum() / density.sum()


def sampled(rng, frames, centers=CENTERS, stiffness=STIFFNESS, step=0.15):
    """Metropolis chains, ``[windows, frames]``. Those of step 0.04 remember 30 frames."""
    x = np.array(centers, float)

    def energy(x):
        return potential(x) + stiffness / 2 * (x - centers) ** 2

    path = np.empty((200 + frames, len(x)))
    for frame in range(len(path)):
        trial = x + step * rng.normal(size=len(x))
        x = np.where(rng.exponential(size=len(x)) > energy(trial) - energy(x), trial, x)
        path[frame] = x
    return path[200:].T


def write_colvar(path, header="", fmt="%f", **columns):
    """As PLUMED prints them. Two underscores in a name stand for a dot."""
    names = " ".join(name.replace("__", ".") for name in columns)
    table = np.column_stack([*columns.values()])
    np.savetxt(path, table, fmt, header=f"! FIELDS {names}{header}", comments="#")
    return path


def plumed_files(folder, runs, centers=CENTERS, stiffness=STIFFNESS, kt=KT):
    return [
        write_colvar(
            folder / f"COLVAR.{number}",
            time=np.arange(len(x)),
            x=x,
            restraint__bias=kt * stiffness / 2 * (x - center) ** 2,
        )
        for number, (x, center) in enumerate(zip(runs, centers, strict=True))
    ]


def write_colvars_traj(path, steps, **columns):
    """As Colvars prints them, with the header again after every thousand rows."""
    header = "#       step " + " ".join(f"{name:<21}" for name in columns)
    lines = []
    for row, (step, *values) in enumerate(zip(steps, *columns.values(), strict=True)):
        if row % 1000 == 0:
            lines.append(header)
        lines.append(f"{step:12d}   " + " ".join(f"{value:21.14e}" for value in values))
    path.write_text("\n".join([*lines, ""]))
    return path
