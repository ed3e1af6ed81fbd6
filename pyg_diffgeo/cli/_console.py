"""What all commands share: printing findings and refusals, and preparing the process."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from pyg_diffgeo._progress import showing_compilation
from pyg_diffgeo.errors import DiffGeoError, DiffGeoWarning

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's default is 700
_LINE_WIDTH = 100


def conclude(summary: dict[str, Any], last_line: str) -> None:
    """Print a result's findings and warnings, and then where it was written."""
    for title in ("findings", "warnings"):
        if summary[title]:
            typer.secho(f"\n{title.capitalize()}", bold=True)
        for text in summary[title]:
            typer.echo(
                textwrap.fill(text, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ")
            )
    typer.echo(f"\n{last_line}")


@contextmanager
def refusals() -> Iterator[None]:
    """Show warnings as they come, and a refusal as one message with exit status 1."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", DiffGeoWarning)
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            yield
        except (DiffGeoError, OSError, MemoryError) as error:
            message = str(error)
            if isinstance(error, MemoryError):
                message = "Out of memory. Select fewer atoms, or give fewer frames or points."
            elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                message = (
                    "The disk is full; earlier results are intact. Free some space, or choose "
                    "another --out or TMPDIR, and run the same command."
                )
            typer.secho(f"Error: {message}", fg="red", err=True)
            raise typer.Exit(1) from None


class Commands(TyperGroup):
    """Prepares the process for any of the commands."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # so any output encoding will do
        with _stopping_on_sigterm(), _rare_garbage_collection(), showing_compilation():
            return super().main(*args, **kwargs)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM ends the command with a message and status 143."""
    if threading.current_thread() is not threading.main_thread():  # only that may set a handler
        yield
        return
    previous = signal.signal(signal.SIGTERM, _stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Imports and compilation make millions of lasting objects, which Python would scan often."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *thresholds[1:])
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # the last collection would only delay the exit
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class ManyAgainst(TyperCommand):
    """``--against`` takes all the files that follow it, so that a shell's pattern can give them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--against"] and not word.startswith("-"):
                words.append("--against")
            words += word.split("=", 1) if word.startswith("--against=") else [word]
        return super().parse_args(ctx, words)


def _stop(number: int, _: Any) -> None:
    """Exit at once, since an exception could be swallowed on its way, or wait for other threads."""
    message = "Error: Stopped by SIGTERM. Earlier results are intact; the same command carries on."
    with suppress(OSError):
        os.write(2, f"{message}\n".encode())
    os._exit(128 + number)
