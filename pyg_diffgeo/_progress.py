"""Progress on standard error: a bar in a terminal, and occasional lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_SECONDS = 15.0  # between two lines of a log
_commands_running = 0


@contextmanager
def showing_compilation() -> Iterator[None]:
    """While a command runs, compilation is announced in a log as well as in a terminal."""
    global _commands_running
    _commands_running += 1
    try:
        yield
    finally:
        _commands_running -= 1


def announce_compilation(name: str) -> None:
    """Say why the program pauses, if a person may be waiting for it."""
    if sys.stderr is not None and (_commands_running or sys.stderr.isatty()):
        sys.stderr.write(f"Compiling {name}, once for this installation\n")


@contextmanager
def progress_bar(title: str, total: int | None, show: bool) -> Iterator[Callable[..., None]]:
    """Show progress towards a ``total``, if ``show``. Yields ``advance(amount=1, note=None)``."""
    if not show:
        yield lambda amount=1, note=None: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        bar.add_task(title, total=total, note="")
        task = bar.tasks[0]
        logged = time.monotonic()

        def log() -> None:
            count = f"{task.completed:.0f}" + (f"/{total}" if total else "")
            console.print(f"{title}: {count} {task.fields['note']}".rstrip(), soft_wrap=True)

        def advance(amount: int = 1, note: str | None = None) -> None:
            nonlocal logged
            bar.update(task.id, advance=amount, note=task.fields["note"] if note is None else note)
            if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                log()

        yield advance
        if not console.is_terminal:
            log()
