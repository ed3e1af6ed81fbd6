"""The rule for output: which files in a folder a new result may replace.

Only those that a sound manifest of the same kind of result lists, only with ``overwrite``, never an
input, and never through a link. Anything else that lies in the way is a refusal.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import _unlisted

_MANIFESTS = ("summary.json", "path.json", "export.json", "model.json")
_MANIFEST_START = re.compile(rb'\{\s*"format": "pyg_diffgeo (\w+)"')
_START_BYTES = 100
_INSIDE = {  # the names that a result may write in each of its sub-folders
    "model": r"model\.json|weights\.safetensors",
    "states": r"state_\d+(\.nmd|(_frames)?\.pdb)",
    "channels": r"path_\d+\.(pdb|csv)",
    "movies": r"mode_\d+\.pdb",
    "poses": r"ligand_\d+_pose_\d+\.pdb",
    "surfaces": r"surface_\d+\.csv",
    "umbrella": r"windows\.csv|profile_\d+\.csv",
}


class Kind(Protocol):
    """A folder's format: its name, its version, and its entries, with the manifest last."""

    @property
    def kind(self) -> str: ...

    @property
    def version(self) -> int: ...

    @property
    def entries(self) -> tuple[str, ...]: ...


def replaceable_files(
    folder: Path, kind: Kind, inputs: Sequence[Path], *, overwrite: bool
) -> set[str]:
    """The files of the earlier result that a new one replaces. Refuses if the rule is broken."""
    _refuse_links(folder, kind)
    present = _present(folder, kind)
    _refuse_inputs(folder, present, inputs)
    _refuse_other_results(folder, kind, present, overwrite=overwrite)
    listed = _listed(folder, kind, present)
    if foreign := sorted(present - listed):
        raise InputError(
            f"{folder} already holds {', '.join(foreign)}, which no sound manifest of this command "
            "lists, and which even --overwrite does not replace. Move that, or choose another "
            "folder."
        )
    if present and not overwrite:
        names = dict.fromkeys(name.split("/")[0] for name in sorted(present))
        raise InputError(
            f"{folder} already holds {', '.join(names)}. Choose another folder, or replace the "
            "result with --overwrite (overwrite=True in Python)."
        )
    return present


def _present(folder: Path, kind: Kind) -> set[str]:
    """The names of the existing files that a result of this kind could write."""
    names = set()
    for entry in kind.entries:
        if entry in _INSIDE and (folder / entry).is_dir():
            inner = (path.name for path in (folder / entry).iterdir())
            names |= {f"{entry}/{name}" for name in inner if re.fullmatch(_INSIDE[entry], name)}
        elif os.path.lexists(folder / entry):
            names.add(entry)
    return names


def _refuse_links(folder: Path, kind: Kind) -> None:
    """Refuse links, and sub-folders that a rename cannot reach, where a move would stop halfway."""
    for name in [*kind.entries, *sorted(_present(folder, kind))]:
        path = folder / name
        if path.is_symlink():
            raise InputError(
                f"{path} is a symbolic link, and no result is written through one. Remove the "
                "link, or choose another folder."
            )
        if path.is_dir() and (os.path.ismount(path) or not os.access(path, os.W_OK | os.X_OK)):
            raise InputError(
                f"{path} is read-only or on another disk, so files cannot be moved into it. Choose "
                "another folder."
            )


def _refuse_inputs(folder: Path, present: set[str], inputs: Sequence[Path]) -> None:
    outputs = [folder / name for name in present]
    for file in filter(os.path.exists, inputs):
        if any(file.samefile(output) for output in outputs):
            raise InputError(
                f"A result in {folder} would replace its input, {file}. Choose another --out."
            )


def _refuse_other_results(folder: Path, kind: Kind, present: set[str], *, overwrite: bool) -> None:
    """Two results may share a folder only if they have no file name in common.

    With ``overwrite`` the user expects a result of this kind there, so another's is a mistake.
    """
    saved = [name for manifest in _MANIFESTS if (name := _saved_kind(folder / manifest))]
    if _unlisted.first_release_path(folder) and not saved:
        saved = ["path"]
    others = [name for name in saved if name != kind.kind]
    if not others or kind.kind in saved:
        return
    # An analysis may lack a path, and would not be replaceable with that of `path` in its folder.
    claimed = {"analysis", "path"} <= {kind.kind, *others}
    if overwrite or present or claimed:
        raise InputError(
            f"{folder} holds another command's result ({others[0]}), which this would damage. "
            "Choose another --out."
        )


def _saved_kind(manifest: Path) -> str | None:
    """The kind that a manifest of ours names in its first line; None for any other file."""
    if not manifest.is_file():
        return None
    with manifest.open("rb") as file:
        match = _MANIFEST_START.match(file.read(_START_BYTES))
    return match[1].decode() if match else None


def _listed(folder: Path, kind: Kind, present: set[str]) -> set[str]:
    """The files that an earlier result of this kind wrote; none if its manifest is damaged."""
    path = folder / kind.entries[-1]
    if not path.exists():
        return _unlisted.first_release_path(folder) if kind.kind == "path" else set()
    manifest = _parsed(path)
    version = manifest.get("format_version")
    if manifest.get("format") != f"pyg_diffgeo {kind.kind}" or not isinstance(version, int):
        return set()
    if version > kind.version:
        raise InputError(
            f"{folder} was written by a newer release. Upgrade pyg_diffgeo, or choose another "
            "folder."
        )
    if version == 1 and "files" not in manifest:
        names = _unlisted.first_release_files(folder, present)
    elif isinstance(manifest.get("files"), list):
        names = set(map(str, manifest["files"]))
    else:
        return set()
    if _unlisted.is_our_page(folder / "report.html"):
        names.add("report.html")
    return {name for name in names & present if (folder / name).is_file()}


def _parsed(manifest: Path) -> dict[str, Any]:
    """The content of a manifest; empty if the file is no JSON object."""
    try:
        content = json.loads(manifest.read_text(encoding="utf-8"))
    except (ValueError, IsADirectoryError):
        return {}
    return content if isinstance(content, dict) else {}
