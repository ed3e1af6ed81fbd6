"""Result folders that are never half written."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pyg_diffgeo.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def staged(folder: PathLike, entries: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder, and move what is written there into ``folder`` on success.

    ``entries`` names all that this kind of result may hold; the last marks it as complete. Other
    files in ``folder`` are left alone. The checks run on entry, before any long work.
    """
    target = Path(folder)
    created = not target.exists()
    check_free(target, entries, overwrite)
    try:
        target.mkdir(parents=True, exist_ok=True)
        for stale in target.glob(f".partial-{entries[-1]}-*"):  # left by a run that was killed
            shutil.rmtree(stale, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".partial-{entries[-1]}-", dir=target))
    except OSError as error:
        raise InputError(f"Cannot write to {target} ({error}). Choose another folder.") from error
    try:
        yield scratch
        _swap(scratch, target, entries)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if created:
            with suppress(OSError):
                target.rmdir()  # succeeds only if nothing was delivered


def check_free(target: Path, entries: Sequence[str], overwrite: bool) -> None:
    old = [name for name in entries if (target / name).exists()]
    if old and not overwrite:
        raise InputError(
            f"{target} already holds {', '.join(old)}. Choose another folder, or replace the "
            "result with --overwrite (overwrite=True in Python)."
        )


def _swap(scratch: Path, target: Path, entries: Sequence[str]) -> None:
    """Renames only: the mark goes first and comes last, and old files go once the new are in."""
    previous = Path(tempfile.mkdtemp(prefix=".previous-", dir=target))
    for name in reversed(entries):
        if (target / name).exists():
            (target / name).rename(previous / name)
    for name in entries:
        if (scratch / name).exists():
            (scratch / name).rename(target / name)
    shutil.rmtree(previous)
