"""The runs of alanine dipeptide that ship with the package."""

from pathlib import Path

_FOLDER = Path(__file__).parent / "alanine"


def alanine_dipeptide() -> tuple[list[Path], Path]:
    """The trajectory files and the topology of four 4 ns runs, with one frame per ps.

    ``benchmarks/simulations/alanine.py`` made them. Read them with ``pdg.molecules.read``.
    """
    return sorted(_FOLDER.glob("run-*.xtc")), _FOLDER / "alanine.pdb"
