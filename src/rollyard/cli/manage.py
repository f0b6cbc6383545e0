"""The commands that manage stored runs: `rm`, `rename` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from rollyard.cli.flags import StoreFlag, flag, open_store


def rm(
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN...", help="The runs to delete.")],
    yes: Annotated[bool, flag("Do not ask.", "--yes", "-y")] = False,
    store: StoreFlag = None,
) -> None:
    """Delete runs, and free their disk. Their forks stay whole."""
    from rollyard.cli.asking import confirm

    with open_store(store) as opened:
        counts = {opened.run(each).id: opened.tally(each).episodes for each in run_ids}
        if not yes:
            listed = ", ".join(f"{name} ({count:,} episodes)" for name, count in counts.items())
            confirm(f"Delete {listed} for good?")
        for name in counts:
            opened.remove(name)
            typer.echo(f"Deleted {name}")


def rename(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run's present id.")],
    new_id: Annotated[str, typer.Argument(metavar="NEW", help="Its new one.")],
    store: StoreFlag = None,
) -> None:
    """Give a run another id."""
    with open_store(store) as opened:
        opened.rename(run_id, new_id)
    typer.echo(f"Renamed {run_id} to {new_id}")


def import_run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From export --format archive.")],
    run_id: Annotated[str | None, flag("The run's id here. [default: its own]")] = None,
    store: StoreFlag = None,
) -> None:
    """Add a run from another store's archive. That runs no code."""
    with open_store(store) as opened:
        run = opened.import_run(file, run_id)
        typer.echo(f"Imported {run.id}, with {opened.tally(run.id).episodes:,} episodes")
