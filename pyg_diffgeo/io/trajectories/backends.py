"""Opening files with MDAnalysis's readers, and wording their errors.

The readers are adapted to leave no index beside an XTC or TRR file, and to open any DCD file.
"""

from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from MDAnalysis.coordinates.core import get_reader_for
from MDAnalysis.coordinates.DCD import DCDReader
from MDAnalysis.coordinates.TRR import TRRReader
from MDAnalysis.coordinates.XTC import XTCReader
from MDAnalysis.lib.util import guess_format

from pyg_diffgeo.errors import InputError

# Formats that hold coordinates but no atom names, and the reverse.
COORDINATE_FORMATS = (
    "XTC",
    "TRR",
    "DCD",
    "NC",
    "NCDF",
    "MDCRD",
    "TRJ",
    "TNG",
    "H5MD",
    "TRZ",
    "TRC",
)
_TOPOLOGY_FORMATS = ("PSF", "ITP", "TOP", "PRMTOP", "PARM7")
_ALIASES = {"LAMMPSTRJ": "LAMMPSDUMP", "DUMP": "LAMMPSDUMP", "NETCDF": "NCDF", "RST7": "RESTRT"}
_PACKAGES = {"GSD": "gsd", "TNG": "pytng", "H5MD": "h5py"}  # that these formats need
_QUOTED_CHARACTERS = 200  # of a library's error message


class _Unindexed:
    """Finds the offsets of the frames anew, where MDAnalysis would keep them in a hidden file."""

    _xdr: Any

    def _read_offsets(self, store: bool = False) -> None:
        self._xdr.set_offsets(self._xdr.calc_offsets())

    _load_offsets = _read_offsets


class _XTC(_Unindexed, XTCReader):
    pass


class _TRR(_Unindexed, TRRReader):
    pass


class _DCD(DCDReader):
    _file: Any

    def _frame_to_ts(self, frame: Any, ts: Any) -> Any:
        """Convert a frame with a stand-in header.

        MDAnalysis parses the real one twice a frame, and divides by a save interval that may be 0.
        """
        file = self._file
        self._file = SimpleNamespace(header={"istart": 0, "nsavc": 1}, tell=file.tell)
        try:
            return super()._frame_to_ts(frame, ts)
        finally:
            self._file = file


def file_format(path: Any) -> str:
    """The format's name in MDAnalysis, by the file's ending."""
    guessed = guess_format(str(path))
    return _ALIASES.get(guessed, guessed)


def check_installed(path: Path, kind: str) -> None:
    if kind in _PACKAGES and find_spec(_PACKAGES[kind]) is None:
        raise InputError(
            f"{path} needs a reader that is missing. Run `pip install {_PACKAGES[kind]}`."
        )


def open_reader(path: Path, atoms: int | None) -> Any:
    """An MDAnalysis reader of the file's frames. Some formats need the number of ``atoms``."""
    kind = file_format(path)
    if kind in _TOPOLOGY_FORMATS:
        raise InputError(
            f"{path} is a topology with no coordinates. Give it with --top, beside a trajectory."
        )
    check_installed(path, kind)
    adapted = {"XTC": _XTC, "TRR": _TRR, "DCD": _DCD}
    reader_class = adapted.get(kind) or get_reader_for(str(path), format=kind)
    return reader_class(str(path), n_atoms=atoms)


def unreadable(path: Path, what: str, error: BaseException, remedy: str) -> InputError:
    """The error to raise if a file cannot be read as ``what``. It quotes the root cause."""
    if isinstance(error, InputError):
        return error
    cause = _root_cause(error)
    lines = str(cause).strip().splitlines()
    text = lines[0] if lines else type(cause).__name__
    if isinstance(cause, OSError) and text.startswith("Could not find"):  # an included file
        remedy = "Put that file beside it, or give the TPR file instead"
    quoted = text[:_QUOTED_CHARACTERS].split(". The FORMATs")[0]  # without the list of all formats
    return InputError(f"{path} cannot be read as {what} ({quoted}). {remedy}.")


def _root_cause(error: BaseException) -> BaseException:
    """The first error in a chain, passing over a ``KeyError`` or ``StopIteration`` if it can."""
    chain = []
    link: BaseException | None = error
    while link is not None:
        chain.append(link)
        link = link.__cause__ or link.__context__
    informative = [cause for cause in chain if not isinstance(cause, KeyError | StopIteration)]
    return (informative or chain)[-1]
