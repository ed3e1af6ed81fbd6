"""Moving a finished result into its folder, so that a kill at any moment loses nothing.

One rename marks a scratch folder as ready, and then its files move into place. Whoever opens the
folder next finishes a move that was cut short. A lock keeps two writers apart.
"""

import errno
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyg_diffgeo.errors import InputError

SCRATCH = ".pyg_diffgeo-partial-"
_READY = ".pyg_diffgeo-ready-"  # followed by the name of the result's manifest
_LOCK = ".pyg_diffgeo.lock"
_MARKER = ".pyg_diffgeo.busy"  # stands in for the lock where the file system has no flock
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
_MOVE_SECONDS = 10  # a reader waits this long for a writer, which has only renames left


def deliver(scratch: Path, manifest: str, outdated: list[str]) -> None:
    """Move ``scratch/new`` into the parent of ``scratch``, and delete the ``outdated`` files."""
    (scratch / "outdated.json").write_text(json.dumps(outdated), encoding="utf-8")
    scratch.rename(scratch.parent / (_READY + manifest))
    finish(scratch.parent)


def recover(folder: Path) -> None:
    """Finish the delivery of a result, if one was cut short."""
    if any(folder.glob(f"{_READY}*")):
        with locked(folder, _MOVE_SECONDS):
            finish(folder)


def finish(folder: Path) -> None:
    """Move a ready result into place. Each step may be repeated, and the manifest moves last."""
    for ready in folder.glob(f"{_READY}*"):
        manifest = ready.name.removeprefix(_READY)
        new = ready / "new"
        if (new / manifest).exists():
            for name in json.loads((ready / "outdated.json").read_text(encoding="utf-8")):
                (folder / name).unlink(missing_ok=True)
                if "/" in name:
                    remove_if_empty((folder / name).parent)
            for name in sorted(relative_files(new), key=lambda name: name == manifest):
                (folder / name).parent.mkdir(exist_ok=True)
                (new / name).replace(folder / name)
        shutil.rmtree(ready)


@contextmanager
def locked(folder: Path, seconds: float) -> Iterator[None]:
    """Hold the folder's lock, after waiting for it at most so many ``seconds``."""
    from filelock import Timeout

    try:
        lock = _acquired(folder, seconds)
    except Timeout as error:
        raise InputError(
            f"Another command is writing to {folder}. Wait for it, or choose another folder. If "
            f"none is running, delete its lock, {error.lock_file}."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()


def _acquired(folder: Path, seconds: float) -> Any:
    """The system's lock, which ends with its process; without ``flock``, a marker file."""
    from filelock import FileLock, SoftFileLock

    try:
        lock: Any = FileLock(folder / _LOCK, seconds)
        lock.acquire()
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_FLOCK:
            raise
        lock = SoftFileLock(folder / _MARKER, seconds)
        lock.acquire()
    return lock


def relative_files(folder: Path) -> list[str]:
    """The names of all files in and below a folder, sorted."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
