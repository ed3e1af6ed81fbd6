"""Result folders that are never half written, and in which only our own files are ever replaced.

A result is written into a scratch folder. One rename marks it as ready, and then its files move
into place. Whoever opens the folder next finishes a move that was cut short.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyg_diffgeo.errors import InputError

PathLike = str | os.PathLike[str]

_LOCK, _READY, _SCRATCH = ".pyg_diffgeo.lock", ".pyg_diffgeo-ready-", ".pyg_diffgeo-partial-"
_MOVE_SECONDS = 10
_INSIDE = {  # the names that a result may write in each of its sub-folders
    "model": r"model\.json|weights\.safetensors",
    "states": r"state_\d+(\.nmd|(_frames)?\.pdb)",
    "channels": r"path_\d+\.(pdb|csv)",
    "movies": r"mode_\d+\.pdb",
    "poses": r"ligand_\d+_pose_\d+\.pdb",
    "surfaces": r"surface_\d+\.csv",
}
_FORMAT_1 = r"(model/.*|states/state_\d+\.(pdb|nmd)|\w+\.(npz|json|safetensors)|path\.(pdb|csv))"
# How a file starts if we wrote it outside a list: a manifest of format 1, a page, a lone path.
_MANIFEST = rb'\{\s*"format": "pyg_diffgeo '
_PAGE, _PROFILE = rb'<!DOCTYPE html>.*href="data:,">.*color: #20262b', rb"free_energy_kT"


@contextmanager
def staged(folder: PathLike, entries: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder, and move what is written there into ``folder`` on success.

    ``entries`` names all that this kind of result may hold. The last is its manifest, which gets
    the list of the files. The checks run on entry, before any long work.
    """
    target = Path(folder)
    with ExitStack() as stack:
        try:
            if not target.exists():
                target.mkdir(parents=True, exist_ok=True)
                stack.callback(remove_if_empty, target)
            stack.enter_context(_locked(target, 0))
            _finish(target)
            check_free(target, entries, overwrite)
            for stale in target.glob(f"{_SCRATCH}*"):  # left by a run that was killed
                shutil.rmtree(stale, ignore_errors=True)
            scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=target))
        except OSError as error:
            raise InputError(
                f"Cannot write to {target} ({error}). Choose another folder."
            ) from error
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        (scratch / "new").mkdir()
        yield scratch / "new"
        check_free(target, entries, True)  # a file may have come in the meantime
        written, manifest = _files(scratch / "new"), scratch / "new" / entries[-1]
        content = json.loads(manifest.read_text(encoding="utf-8")) | {"files": written}
        manifest.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
        outdated = sorted(_owned(target, entries) - set(written))
        (scratch / "outdated.json").write_text(json.dumps(outdated), encoding="utf-8")
        scratch.rename(target / (_READY + entries[-1]))
        _finish(target)


def recover(folder: Path) -> None:
    """Finish the delivery of a result, if one was cut short."""
    if any(folder.glob(f"{_READY}*")):
        with _locked(folder, _MOVE_SECONDS):
            _finish(folder)


def check_free(target: Path, entries: Sequence[str], overwrite: bool) -> None:
    present, ours = _present(target, entries), _owned(target, entries)
    if foreign := sorted(present - ours):
        raise InputError(
            f"{target} already holds {', '.join(foreign)}, which no earlier result of this kind "
            "lists, and which even --overwrite does not replace. Move that, or choose another "
            "folder."
        )
    if present and not overwrite:
        names = dict.fromkeys(name.split("/")[0] for name in sorted(present))
        raise InputError(
            f"{target} already holds {', '.join(names)}. Choose another folder, or replace the "
            "result with --overwrite (overwrite=True in Python)."
        )


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(folder: Path, seconds: float) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        held = FileLock(folder / _LOCK, seconds).acquire()
    except Timeout:
        raise InputError(
            f"Another command is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()


def _files(folder: Path) -> list[str]:
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )


def _starts(path: Path, pattern: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(pattern, file.read(1000), re.DOTALL))


def _present(folder: Path, entries: Sequence[str]) -> set[str]:
    """What lies where a result of this kind would write."""
    found = set()
    for name in entries:
        if name in _INSIDE and (folder / name).is_dir():
            inner = (path.name for path in (folder / name).iterdir())
            found |= {f"{name}/{each}" for each in inner if re.fullmatch(_INSIDE[name], each)}
        elif os.path.lexists(folder / name):
            found.add(name)
    return found


def _owned(folder: Path, entries: Sequence[str]) -> set[str]:
    """The files there that the earlier result wrote."""
    present, manifest = _present(folder, entries), folder / entries[-1]
    if not _starts(manifest, _MANIFEST):
        lone = entries[-1] == "path.json" and _starts(folder / "path.csv", _PROFILE)
        return present & {"path.csv", "path.pdb"} if lone else set()
    try:
        listed = set(json.loads(manifest.read_text(encoding="utf-8"))["files"])
    except (ValueError, TypeError):  # damaged, so all in its place count as its own
        listed = present
    except KeyError:
        listed = {name for name in present if re.fullmatch(_FORMAT_1, name)}
    listed |= {"report.html"} if _starts(folder / "report.html", _PAGE) else set()
    return {name for name in listed & present if (folder / name).is_file()}


def _finish(folder: Path) -> None:
    """Each step may be repeated, and the manifest moves last."""
    for ready in folder.glob(f"{_READY}*"):
        manifest, new = ready.name.removeprefix(_READY), ready / "new"
        if (new / manifest).exists():
            for name in json.loads((ready / "outdated.json").read_text(encoding="utf-8")):
                (folder / name).unlink(missing_ok=True)
                if "/" in name:
                    remove_if_empty((folder / name).parent)
            for name in sorted(_files(new), key=lambda name: name == manifest):
                (folder / name).parent.mkdir(exist_ok=True)
                (new / name).replace(folder / name)
        shutil.rmtree(ready)
