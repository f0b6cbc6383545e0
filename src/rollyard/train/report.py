"""A training's report, as JSON and as Markdown with its curves. It reads only the folder."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from html import escape
from pathlib import Path

from rollyard.stats.intervals import Mean
from rollyard.store.training_log import read_training
from rollyard.util.files import replace_text
from rollyard.util.json import JsonObject

_COLOURS = ("#0f766e", "#b45309", "#4f46e5", "#be185d", "#4d7c0f", "#0369a1")
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 640, 280, 56, 28, 30


def write_report(out: Path) -> JsonObject:
    training = read_training(out)
    members = [{k: v for k, v in each.items() if k != "curves"} for each in training["members"]]
    report = training | {"members": members, "arms": _arms(members)}
    replace_text(out / "report.json", json.dumps(report, indent=1))
    replace_text(out / "curves.svg", _curves(training["members"]))
    replace_text(out / "report.md", _markdown(report))
    return report


def _arms(members: list[JsonObject]) -> list[JsonObject]:
    """The last figures of the finished members, with an interval over their seeds."""
    by_arm: defaultdict[str, list[JsonObject]] = defaultdict(list)
    for member in members:
        if member["finished"]:
            by_arm[member["arm"]].append(member["evaluations"][-1]["figures"])
    rows = []
    for arm, finals in by_arm.items():
        means: defaultdict[str, Mean] = defaultdict(lambda: Mean(may_be_rate=False))
        unbounded = set()
        for name, figure in (item for figures in finals for item in figures.items()):
            means[name].add([figure["value"]])
            if not _is_rate(figure):
                unbounded.add(name)
        figures = {
            name: asdict(found if name in unbounded else found.within(0.0, 1.0))
            for name, mean in means.items()
            if (found := mean.unbounded())
        }
        rows.append({"arm": arm, "seeds": len(finals), "figures": figures})
    return rows


def _is_rate(figure: JsonObject) -> bool:
    """Whether its interval is Wilson's, which alone is symmetric in log odds.

    To lie between 0 and 1 is not enough, as a small return may.
    """
    value, (low, high) = figure["value"], figure["ci95"] or (0, 0)
    return 0 <= low < high <= 1 and math.isclose(
        value**2 * (1 - low) * (1 - high), (1 - value) ** 2 * low * high
    )


def tables_of(report: JsonObject) -> Iterable[tuple[str, list[str], list[list[str]]]]:
    """Each table's title, headings and rows. A figure is a row, as there may be many."""
    for member in report["members"]:
        if seen := member["evaluations"]:
            state = f"{member['steps']:,} steps in {member['seconds']:,.0f} s"
            title = f"{member['name']}: {state}" + ", unfinished" * (not member["finished"])
            yield title, ["", *(each["after"] for each in seen)], _rows(seen)
    if len(report["members"]) > 1 and (arms := report["arms"]):
        headings = [
            f"{arm['arm'] or 'all'} ({arm['seeds']} seeds)".replace("(1 seeds", "(1 seed")
            for arm in arms
        ]
        yield "Compared, with 95% intervals over seeds", ["", *headings], _rows(arms)


def _rows(columns: Sequence[JsonObject]) -> list[list[str]]:
    names = dict.fromkeys(name for column in columns for name in column["figures"])
    return [[name, *(_cell(column["figures"].get(name)) for column in columns)] for name in names]


def _cell(figure: JsonObject | None) -> str:
    if figure is None:
        return "-"
    value, *ends = (
        f"{x:,.0f}" if abs(x) >= 100 else f"{x:.2f}"
        for x in (figure["value"], *(figure["ci95"] or ()))
    )
    return f"{value} ({' to '.join(ends)})" if ends else value


def _markdown(report: JsonObject) -> str:
    def plain(text: str) -> str:
        return "".join("\\" * (each in "\\`*[]<>|") + each for each in " ".join(text.split()))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |"

    lines = [f"# {plain(report['recipe'])}", "", "![Return while training](curves.svg)", ""]
    lines.append("Sampled episodes on seeds that were not trained on, with 95% intervals.")
    for title, headings, rows in tables_of(report):
        lines += ["", f"## {plain(title)}", "", line(headings), "|---" * len(headings) + "|"]
        lines += map(line, rows)
    return "\n".join(lines) + "\n"


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers between the two, seven at most."""
    least = (high - low) / 6 or 1
    unit = 10 ** math.floor(math.log10(least))
    gap = next(unit * each for each in (1, 2, 5, 10) if unit * each >= least)
    return [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _curves(members: list[JsonObject]) -> str:
    curves = {each["name"]: points for each in members if (points := each["curves"].get("return"))}
    steps, returns = zip(
        *(point for each in curves.values() for point in each), (0, 0), strict=True
    )
    last, low, high = max(steps) or 1, min(returns), max(returns)

    def place(step: float, value: float) -> tuple[int, int]:
        rise = (value - low) / (high - low or 1) * (_HEIGHT - _TOP - _BOTTOM)
        return round(_LEFT + step / last * (_WIDTH - _LEFT - 130)), round(_HEIGHT - _BOTTOM - rise)

    parts = [
        '<rect width="100%" height="100%" fill="#fff"/><text x="8" y="16">return, by steps</text>'
    ]
    for value in _ticks(low, high):
        right, y = place(last, value)
        parts.append(
            f'<path d="M{_LEFT} {y}H{right}" stroke="#e1e1da"/>'
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{value:,g}</text>'
        )
    for step in _ticks(0, last):
        x = place(step, 0)[0]
        parts.append(f'<text x="{x}" y="{_HEIGHT - 10}" text-anchor="middle">{step:,.0f}</text>')
    for number, (name, points) in enumerate(curves.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        path = " ".join("{},{}".format(*place(*point)) for point in points)
        height = _TOP + 16 * number + 4
        parts.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
            f'<text x="{_WIDTH - 124}" y="{height}" fill="{colour}">{escape(name)}</text>'
        )
    size = (
        f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="11" fill="#555"'
    )
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n' + "\n".join(parts) + "\n</svg>\n"
