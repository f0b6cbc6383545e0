"""The commands that only read: `list`, `runs`, `show` and `export`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollyard.cli.flags import JsonFlag, StoreFlag, flag, load_env_file

if TYPE_CHECKING:
    from rollyard.runs.store import Store

Subject = Annotated[
    str, typer.Argument(metavar="RUN|EPISODE", help="A run's id, or an episode's: RUN/SEED.")
]


class Format(StrEnum):
    GIF = "gif"


def list_envs(as_json: JsonFlag = False) -> None:
    """List the environments that have a name."""
    from rollyard.cli.listings import print_catalog
    from rollyard.cli.output import print_json, results_only
    from rollyard.core.catalog import catalog

    with results_only():
        entries = catalog()
    if as_json:
        print_json([asdict(entry) for entry in entries])
    else:
        print_catalog(entries)


def runs(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the stored runs, newest first."""
    from rollyard.cli.listings import print_runs

    print_runs(_open(store), as_json)


def show(subject: Subject, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Show a run's report, or an episode turn by turn."""
    from rollyard.cli.episodes import print_episode
    from rollyard.cli.reports import print_report

    if "/" in subject:
        print_episode(_open(store).episode(subject), as_json)
    else:
        print_report(_open(store).report(subject), as_json, with_episodes=True)


def export(
    subject: Subject,
    out: Annotated[Path, flag("The file to write.")],
    kind: Annotated[Format, flag("gif: the episode, or the run's best.", "--format")] = Format.GIF,
    store: StoreFlag = None,
) -> None:
    """Take data out of the store."""
    import asyncio

    from rollyard.cli.output import results_only
    from rollyard.runs.frames import chosen_episode, save_gif

    run, episode = chosen_episode(_open(store), subject)
    with results_only():
        count = asyncio.run(save_gif(run, episode, out))
    typer.echo(f"Saved {count} frames of {episode.result.id} to {out}")


def _open(folder: Path | None) -> "Store":
    from rollyard.runs.store import Store

    load_env_file()
    return Store(folder)
