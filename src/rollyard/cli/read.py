"""The commands that only read: `list`, `runs`, `show`, `compare`, `search` and `export`."""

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
    YesFlag,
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
    subject: Subject,
    by_task: Annotated[bool, flag("List the run's tasks by how they went.", "--by-task")] = False,
    agent: AgentFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's report, or an episode turn by turn."""
    from rollyard.cli.episode_output import print_episode
    from rollyard.cli.report_output import print_report
    from rollyard.cli.task_output import print_tasks

    if "/" in subject and by_task:
        raise typer.BadParameter("it takes a run, not an episode.", param_hint="--by-task")
    if "/" in subject:
        print_episode(open_store(store).episode(subject, agent=agent), as_json)
    elif by_task:
        print_tasks(open_store(store).report(subject, agent=agent), as_json)
    else:
        print_report(open_store(store).report(subject, agent=agent), as_json, with_episodes=True)


def compare(
    run_ids: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="The others are set against the first.")
    ],
    agent: AgentFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs, pairing their episodes by task and seed."""
    from rollyard.cli.compare_output import print_comparison, print_comparisons
    from rollyard.cli.output import print_json
    from rollyard.runs.compare import compare
    from rollyard.runs.compare_many import compare_many

    opened = open_store(store)
    if len(run_ids) != 2:
        several = compare_many(run_ids, opened, agent=agent)
        print_json(several.to_json()) if as_json else print_comparisons(several)
        return
    found = compare(run_ids[0], run_ids[1], opened, agent=agent)
    left = [max(run.planned - opened.tally(run.id).episodes, 0) for run in (found.a, found.b)]
    print_json(found.to_json()) if as_json else print_comparison(found, left)


def search(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to find, in any letter case.")],
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Look only in this run.")
    ] = None,
    limit: Annotated[int, typer.Option(help="Stop after this many; 0 for all.", min=0)] = 100,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Find text in transcripts, and print the episodes' ids."""
    from rollyard.cli.search_output import print_hits

    print_hits(open_store(store), text, run, limit, as_json)


def export(
    subject: Subject,
    kind: Annotated[
        str,
        flag("The format.", "--format", metavar="sft|tokens|atif|jsonl|csv|parquet|gif|archive"),
    ],
    out: Annotated[Path, flag("The file to write.")],
    min_return: MinReturnFlag = None,
    top: TopFlag = None,
    achievement: AchievementFlag = None,
    agent: Annotated[
        str, typer.Option(help="Whose episodes or calls: an agent or a role.")
    ] = "policy",
    yes: YesFlag = False,
    store: StoreFlag = None,
) -> None:
    """Take episodes out of the store. A run's GIF is of its best."""
    from rollyard.cli.asking import trusts
    from rollyard.cli.output import results_only
    from rollyard.exports.writing import export

    filters: Any = {"min_return": min_return, "top": top, "achievements": achievement or ()}
    filters["trust"] = kind.lower() == "gif" and (yes or trusts(open_store(store), subject))
    with results_only():
        count = export(subject, kind.lower(), out, agent=agent, store=open_store(store), **filters)
    things = {"gif": "frames", "csv": "rows", "parquet": "rows", "archive": "episodes"}
    typer.echo(f"Wrote {count:,} {things.get(kind.lower(), 'lines')} to {out}")
