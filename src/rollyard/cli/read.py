"""The commands that only read: `list`, `runs`, `show`, `compare` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rollyard.cli.flags import (
    AchievementFlag,
    AgentFlag,
    JsonFlag,
    MinReturnFlag,
    StoreFlag,
    Subject,
    TopFlag,
    flag,
    open_store,
)


def list_envs(as_json: JsonFlag = False) -> None:
    """List the environments that have a name."""
    from rollyard.cli.list_output import print_catalog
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
    from rollyard.cli.list_output import print_runs

    print_runs(open_store(store), as_json)


def show(
    subject: Subject, agent: AgentFlag = None, store: StoreFlag = None, as_json: JsonFlag = False
) -> None:
    """Show a run's report, or an episode turn by turn."""
    from rollyard.cli.episode_output import print_episode
    from rollyard.cli.report_output import print_report

    if "/" in subject:
        print_episode(open_store(store).episode(subject, agent=agent), as_json)
    else:
        print_report(open_store(store).report(subject, agent=agent), as_json, with_episodes=True)


def compare(
    a: Annotated[str, typer.Argument(metavar="RUN", help="The run to compare against.")],
    b: Annotated[str, typer.Argument(metavar="RUN", help="The run that may differ.")],
    agent: AgentFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare two runs, pairing their episodes by task and seed."""
    from rollyard.cli.compare_output import print_comparison
    from rollyard.cli.output import print_json
    from rollyard.runs.compare import compare

    found = compare(a, b, open_store(store), agent=agent)
    if as_json:
        print_json(found.to_json())
    else:
        print_comparison(found)


def export(
    subject: Subject,
    kind: Annotated[
        str, flag("The format.", "--format", metavar="sft|tokens|atif|jsonl|csv|parquet|gif")
    ],
    out: Annotated[Path, flag("The file to write.")],
    min_return: MinReturnFlag = None,
    top: TopFlag = None,
    achievement: AchievementFlag = None,
    agent: Annotated[
        str, typer.Option(help="Whose episodes or calls: an agent or a role.")
    ] = "policy",
    store: StoreFlag = None,
) -> None:
    """Take episodes out of the store. A run's GIF is of its best."""
    from rollyard.cli.output import results_only
    from rollyard.exports.writing import export

    filters: Any = {"min_return": min_return, "top": top, "achievements": achievement or ()}
    with results_only():
        count = export(subject, kind.lower(), out, agent=agent, store=open_store(store), **filters)
    things = {"gif": "frames", "csv": "rows", "parquet": "rows"}.get(kind.lower(), "lines")
    typer.echo(f"Wrote {count:,} {things} to {out}")
