"""The tables of environments and of runs."""

import json
from datetime import datetime
from typing import TYPE_CHECKING

from rollyard.cli.output import console, number, one_line, print_json, table
from rollyard.core.adapters import ADAPTERS
from rollyard.core.catalog import Entry

if TYPE_CHECKING:
    from rollyard.store.store import Store


def print_catalog(entries: list[Entry]) -> None:
    out = console()
    for entry in entries:
        out.print(one_line(entry.name), style="bold")
        rows = table("", "")
        rows.columns[0].style = "dim"
        facts = {
            "does not load": entry.error,
            "about": entry.summary,
            "aliases": ", ".join(entry.aliases),
            "policies": ", ".join(entry.policies),
            "options": ", ".join(f"{k}={json.dumps(v)}" for k, v in entry.options.items()),
        }
        for name, text in facts.items():
            if text:
                rows.add_row(f"  {name}", one_line(text))
        out.print(rows)
    out.print("\nAn environment may also be file.py[:Class], module:Class, or another library's:")
    out.print("  " + ", ".join(each.prefix + each.target for each in ADAPTERS))


def print_runs(store: "Store", as_json: bool) -> None:
    found = store.tallies()
    if as_json:
        print_json(
            [
                {"run_id": run.id, "env": run.settings.env, "policy": run.settings.policy}
                | {"created_at": run.created_at, "planned": run.planned}
                | {"episodes": counts.episodes, "failed": counts.failed}
                | {"mean_return": counts.mean_return}
                for run, counts in found
            ]
        )
        return
    if not found:
        console().print(f"There are no runs in {store.folder}. `rollyard eval` makes one.")
        return
    rows = table("run", "env", "policy", ">episodes", ">failed", ">mean", "started")
    rows.columns[0].no_wrap = rows.columns[-1].no_wrap = True
    for run, counts in found:
        rows.add_row(
            run.id,
            one_line(run.settings.env),
            one_line(run.settings.player),
            f"{counts.episodes:,}" + (f"/{run.planned:,}" if counts.episodes < run.planned else ""),
            f"{counts.failed:,}",
            number(counts.mean_return),
            f"{datetime.fromisoformat(run.created_at).astimezone():%b %d %H:%M}",
        )
    console().print(rows)
