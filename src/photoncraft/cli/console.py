"""Progress bars, tables and messages. File names are printed as they are, never read as markup."""

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from photoncraft.progress import Progress, Result, Task, finish


def say(text: str) -> None:
    Console().print(Text(text), soft_wrap=True)


def complain(text: str) -> None:
    Console(stderr=True).print(Text(f"photoncraft: {text}"), soft_wrap=True)


def show_table(rows: list[tuple[str, ...]]) -> None:
    table, console = Table(box=None), Console()
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    (console if console.is_terminal else Console(width=1000)).print(table)


def with_bar(task: Task[Result]) -> Result:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
    )
    console = Console(stderr=True)
    with bars.Progress(
        *columns,
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        line = bar.add_task("Starting", total=None)

        def show(progress: Progress) -> None:
            if progress.fraction < bar.tasks[0].completed or bar.finished:  # a new phase
                bar.reset(line)
            bar.update(line, description=progress.label, completed=progress.fraction, total=1)

        return finish(task, show)
