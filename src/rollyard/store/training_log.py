"""Reading a training's folder: its plan, and each member's events as curves and evaluations."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollyard.core.errors import UsageError
from rollyard.util.json import JsonObject
from rollyard.util.text import read_text

FORMAT_VERSION = 1
PLAN, EVENTS, LOCK = "training.json", "events.jsonl", ".lock"

_MOST_POINTS = 200
_CURVES = (
    *("return", "length", "entropy", "value_loss", "kl", "loss", "accuracy"),
    *("equal_groups", "unusable", "cut_off", "same_calls", "crashed"),
)


def read_plan(folder: Path) -> JsonObject:
    """Return a training's plan. Raises `UsageError` if it is damaged, or of a later format."""
    try:
        plan: JsonObject = json.loads(read_text(folder / PLAN))
        version = plan["format"]
        if (
            version <= FORMAT_VERSION
            and plan.keys() >= {"recipe", "parent"}
            and plan["members"].keys()
        ):
            return plan
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        version = 0
    if version > FORMAT_VERSION:
        raise UsageError(f"the training {folder} is of a later rollyard. Upgrade rollyard.")
    raise UsageError(f"{folder / PLAN} is damaged. Restore it, or go on --from a checkpoint there.")


def read_training(folder: Path) -> JsonObject:
    """Return a training's progress, curves and evaluations, as the viewer shows them."""
    plan = read_plan(folder)
    members = [_member(folder, name, about) for name, about in plan["members"].items()]
    return {
        "recipe": plan["recipe"],
        "folder": str(folder),
        "finished": all(member["finished"] for member in members),
        "members": members,
    }


def is_training(folder: Path) -> bool:
    """Return whether another process trains in the folder. The one that does must not ask."""
    try:
        with (folder / LOCK).open("rb") as lock:
            if sys.platform != "win32":
                os.lockf(lock.fileno(), os.F_TEST, 0)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError) and error.filename is None
    return False


def _member(folder: Path, name: str, about: JsonObject) -> JsonObject:
    series: defaultdict[str, list[tuple[float, float, float]]] = defaultdict(list)
    evaluations = []
    last: JsonObject = {"steps": 0, "seconds": 0.0}
    for last in read_events(folder / Path(name).name):
        if last["event"] == "evaluation":
            kept = ("after", "steps", "figures", "greedy", "run_id", "warning")
            evaluations.append({key: last[key] for key in kept if key in last})
        elif last["event"] == "update":
            for curve in last.keys() & _CURVES:
                weight = last["episodes"] if curve in ("return", "length") else 1
                series[curve].append((last["steps"], last[curve], weight))
    return {
        "name": name,
        "arm": about["arm"],
        "seed": about["seed"],
        "env": about["recipe"]["env"],
        "planned_steps": about["steps"],
        "steps": last["steps"],
        "seconds": last["seconds"],
        "finished": last.get("event") == "finished"
        or any(each["after"] == about["last"] for each in evaluations),
        "evaluations": evaluations,
        "curves": {curve: _thinned(series[curve]) for curve in _CURVES if curve in series},
    }


def read_events(folder: Path) -> Iterator[JsonObject]:
    """Yield the events in a folder's log, and skip a line that is half written."""
    with suppress(OSError), (folder / EVENTS).open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                event = json.loads(line)
                if isinstance(event, dict) and event.keys() >= {"event", "steps", "seconds"}:
                    yield event


def _thinned(points: list[tuple[float, float, float]]) -> list[tuple[float, float]]:
    """Return at most `_MOST_POINTS` points, each the weighted mean of its neighbours."""
    size = -(-len(points) // _MOST_POINTS)
    groups = (points[first : first + size] for first in range(0, len(points), size))
    return [(g[-1][0], sum(v * w for _, v, w in g) / sum(w for _, _, w in g)) for g in groups]
