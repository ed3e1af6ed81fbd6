"""MDAnalysis's readers, made to leave no index beside a file and to open any DCD."""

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

FORMATS = {"LAMMPSTRJ": "LAMMPSDUMP", "DUMP": "LAMMPSDUMP", "NETCDF": "NCDF", "RST7": "RESTRT"}
FRAMES_ALONE = ("XTC", "TRR", "DCD", "NC", "NCDF", "MDCRD", "TRJ", "TNG", "H5MD", "TRZ", "TRC")
_PACKAGES = {"GSD": "gsd", "TNG": "pytng", "H5MD": "h5py"}
_TOPOLOGIES_ALONE = ("PSF", "ITP", "TOP", "PRMTOP", "PARM7")


class _Unindexed:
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
        """Its own parses the header twice a frame, to divide by a save interval that may be 0."""
        file = self._file
        self._file = SimpleNamespace(header={"istart": 0, "nsavc": 1}, tell=file.tell)
        try:
            return super()._frame_to_ts(frame, ts)
        finally:
            self._file = file


def kind_of(path: Any) -> str:
    """The format's name in MDAnalysis, by the file's ending."""
    return FORMATS.get(kind := guess_format(str(path)), kind)


def check_installed(path: Path, kind: str) -> None:
    if kind in _PACKAGES and find_spec(_PACKAGES[kind]) is None:
        raise InputError(
            f"{path} needs a reader that is missing. Run `pip install {_PACKAGES[kind]}`."
        )


def open_reader(path: Path, atoms: int | None) -> Any:
    if (kind := kind_of(path)) in _TOPOLOGIES_ALONE:
        raise InputError(
            f"{path} is a topology with no coordinates. Give it with --top, beside a trajectory."
        )
    check_installed(path, kind)
    own = {"XTC": _XTC, "TRR": _TRR, "DCD": _DCD}
    return (own.get(kind) or get_reader_for(str(path), format=kind))(str(path), n_atoms=atoms)


def unreadable(path: Path, what: str, error: BaseException, remedy: str) -> InputError:
    """A refusal with the first cause of a chain of errors."""
    if isinstance(error, InputError):
        return error
    causes = [error]
    while causes[-1].__cause__ or causes[-1].__context__:
        causes.append(causes[-1].__cause__ or causes[-1].__context__)  # type: ignore[arg-type]
    told = [each for each in causes if not isinstance(each, KeyError | StopIteration)] or causes
    text = (str(told[-1]).strip().splitlines() or [type(told[-1]).__name__])[0]
    if isinstance(told[-1], OSError) and text.startswith("Could not find"):
        remedy = "Put that file beside it, or give the TPR file instead"
    return InputError(
        f"{path} cannot be read as {what} ({text[:200].split('. The FORMATs')[0]}). {remedy}."
    )
