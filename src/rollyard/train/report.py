"""A training's report, as JSON and as Markdown with its curves. It reads only the folder."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rollyard.core.errors import needing
from rollyard.store.training_arms import arms_of
from rollyard.store.training_log import read_training
from rollyard.util.files import replace_text
from rollyard.util.json import JsonObject


def write_report(out: Path, logged: Mapping[str, JsonObject] | None = None) -> JsonObject:
    """Write `report.json`, `report.md` and `curves.svg` in a folder, and return the report.

    `logged` has the figures of the training episodes, for the members that keep them.
    """
    training = read_training(out)
    members = [{k: v for k, v in each.items() if k != "curves"} for each in training["members"]]
    for member in members:
        if figures := (logged or {}).get(member["name"]):
            member["training_episodes"] = figures
    report = training | {"members": members, "arms": arms_of(out, members)}
    replace_text(out / "report.json", json.dumps(report, indent=1))
    replace_text(out / "report.md", _markdown(report))
    with needing("train", "Drawing a training's curves"):
        from rollyard.train.curves import curves_svg
    returns = {each["name"]: each["curves"].get("return") for each in training["members"]}
    replace_text(out / "curves.svg", curves_svg({k: v for k, v in returns.items() if v}))
    return report


def tables_of(report: JsonObject) -> Iterable[tuple[str, list[str], list[list[str]]]]:
    """Yield each table's title, headings and rows. A metric is a row, as there may be many."""
    for member in report["members"]:
        if member["evaluations"]:
            state = f"{member['steps']:,} steps in {member['seconds']:,.0f} s"
            title = f"{member['name']}: {state}" + ", unfinished" * (not member["finished"])
            columns = dict(_columns(member))
            yield title, ["", *columns], _rows([*columns.values()])
    if len(report["members"]) > 1 and (arms := report["arms"]):
        headings = [
            f"{arm['arm'] or 'all'} ({arm['seeds']} seeds)".replace("(1 seeds", "(1 seed")
            for arm in arms
        ]
        yield (
            "Compared, with 95% intervals over seeds",
            ["", *headings],
            _rows([arm["figures"] for arm in arms]),
        )


def _columns(member: JsonObject) -> Iterable[tuple[str, JsonObject]]:
    """Yield the heading and the figures of each of a member's evaluations."""
    for each in member["evaluations"]:
        yield each["after"], each["figures"]
        if "greedy" in each:
            yield f"{each['after']}, greedy", each["greedy"]
    if "training_episodes" in member:
        yield "training episodes", member["training_episodes"]


def _rows(columns: Sequence[JsonObject]) -> list[list[str]]:
    """Return a row for each metric, with a cell for each evaluation or arm."""
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(_cell(column.get(name)) for column in columns)] for name in names]


def _cell(figure: JsonObject | None) -> str:
    """Return a metric and its interval as text."""
    if figure is None:
        return "-"
    value, *ends = (
        f"{x:,.0f}" if abs(x) >= 100 else f"{x:.2f}"
        for x in (figure["value"], *(figure["ci95"] or ()))
    )
    return f"{value} ({' to '.join(ends)})" if ends else value


def _markdown(report: JsonObject) -> str:
    """Return the report as Markdown, with the user's names escaped."""

    def plain(text: str) -> str:
        return "".join("\\" * (each in "\\`*[]<>|") + each for each in " ".join(text.split()))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |"

    lines = [f"# {plain(report['recipe'])}", "", "![Return while training](curves.svg)", ""]
    lines.append("Episodes on held-out seeds, with 95% intervals. They are sampled, unless greedy.")
    for title, headings, rows in tables_of(report):
        lines += ["", f"## {plain(title)}", "", line(headings), "|---" * len(headings) + "|"]
        lines += map(line, rows)
    return "\n".join(lines) + "\n"
