"""The one way in which commands and ``save`` methods write a result folder.

``staged`` applies the rule for output (``_rule``) before any work, collects the new files in a
scratch folder, and moves them into place when all are there (``_delivery``).
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders._delivery import (
    SCRATCH,
    deliver,
    finish,
    locked,
    recover,
    relative_files,
    remove_if_empty,
)
from pyg_diffgeo.io.folders._rule import Kind, replaceable_files

__all__ = ["PathLike", "check_output", "recover", "remove_if_empty", "staged"]

PathLike = str | os.PathLike[str]


@contextmanager
def staged(
    folder: PathLike, kind: Kind, *, overwrite: bool, inputs: Iterable[PathLike | None] = ()
) -> Iterator[Path]:
    """Yield a scratch folder, and move what is written there into ``folder`` on success.

    Args:
        folder: where the result goes. It is made if it does not exist.
        kind: the result's format. Its manifest must be written, and gets the list of the files.
        overwrite: replace an earlier result of this kind.
        inputs: the files that the result is made from. None of them is ever replaced.
    """
    target = Path(folder)
    protected = _paths(inputs)
    with ExitStack() as stack:
        with _refusing_if_unwritable(target):
            if not target.exists():
                target.mkdir(parents=True, exist_ok=True)
                stack.callback(remove_if_empty, target)
            stack.enter_context(locked(target, seconds=0))
            finish(target)
            replaceable_files(target, kind, protected, overwrite=overwrite)
            for stale in target.glob(f"{SCRATCH}*"):  # left by a run that was killed
                shutil.rmtree(stale, ignore_errors=True)
            scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=target))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        new = scratch / "new"
        new.mkdir()
        yield new
        # The folder may have changed during the work, so the rule is applied again.
        old = replaceable_files(target, kind, protected, overwrite=overwrite)
        written = relative_files(new)
        manifest = new / kind.entries[-1]
        content = json.loads(manifest.read_text(encoding="utf-8")) | {"files": written}
        manifest.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
        deliver(scratch, manifest.name, outdated=sorted(old - set(written)))


def check_output(
    folder: PathLike, kind: Kind, *, overwrite: bool, inputs: Iterable[PathLike | None] = ()
) -> None:
    """Refuse now what ``staged`` would refuse later, for a command that writes several folders."""
    target = Path(folder)
    with _refusing_if_unwritable(target):
        try:
            os.listdir(target)
        except FileNotFoundError:
            return
        recover(target)
        replaceable_files(target, kind, _paths(inputs), overwrite=overwrite)


def _paths(inputs: Iterable[PathLike | None]) -> list[Path]:
    return [Path(file) for file in inputs if file is not None]


@contextmanager
def _refusing_if_unwritable(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        if isinstance(error, FileExistsError):
            cause = "it is a file, or a link that leads to no folder"
        raise InputError(f"Cannot write to {target} ({cause}). Choose another folder.") from error
