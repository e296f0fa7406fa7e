"""Progress bars, tables and messages. File names are printed as they are, never read as markup."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from photoncraft.errors import is_bug
from photoncraft.progress import Progress, Result, Task, finish

UNFOLDED_WIDTH = 100_000  # columns of a table that goes to a file: each row stays one line
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _printable(text: str, console: Console) -> str:
    """One line, with an escape for each character that a terminal would obey or cannot show."""
    text = _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(*lines: str) -> None:
    """Print lines on stdout."""
    console = Console()
    for line in lines:
        console.print(Text(_printable(line, console)), soft_wrap=True)


def complain(text: str) -> None:
    """Print a line on stderr."""
    console = Console(stderr=True)
    console.print(Text(_printable(f"photoncraft: {text}", console)), soft_wrap=True)


def complain_of(error: BaseException | None, description: str) -> None:
    """Print the line about a failure. That of a bug says how to get its traceback."""
    if error is not None and is_bug(error):
        description += " Please report it, with the traceback that --debug prints."
    complain(description)


@contextmanager
def messages_on_stderr(with_tracebacks: bool) -> Iterator[None]:
    """Print each warning as one line, and Photoncraft's log only if tracebacks are wanted."""
    logger = logging.getLogger("photoncraft")
    level = logger.level
    # With no handler at all, logging would print a bug's traceback by itself.
    handler = logging.StreamHandler() if with_tracebacks else logging.NullHandler()
    logger.addHandler(handler)
    if with_tracebacks:
        logger.setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(str(message))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def show_table(rows: list[tuple[str, ...]]) -> None:
    """Print a table whose first row is its heading."""
    console = Console()
    if not console.is_terminal:
        console = Console(width=UNFOLDED_WIDTH)
    table = Table(box=None)
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(_printable(cell, console)) for cell in row))
    console.print(table)


def with_bar(task: Task[Result]) -> Result:
    """Run a task to its end, with a progress bar if stderr is a terminal."""
    console = Console(stderr=True)
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # or lines meant for a file would go to stderr
        disable=not console.is_terminal,
    )
    line = bar.add_task("Starting", total=None)

    def show(progress: Progress) -> None:
        is_new_phase = bar.finished or progress.fraction < bar.tasks[0].completed
        if is_new_phase:
            bar.reset(line)
        label = _printable(progress.label, console)
        bar.update(line, description=label, completed=progress.fraction)
        bar.tasks[0].total = 1 if progress.total else None  # `update` cannot make it unknown

    with bar:
        return finish(task, show)
