"""A training's arms, each as the mean over its finished seeds."""

import math
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from rollyard.stats.intervals import Mean
from rollyard.store.training_log import read_events
from rollyard.util.json import JsonObject


def arms_of(out: Path, members: list[JsonObject]) -> list[JsonObject]:
    """Return each arm's final metrics, as means over its finished seeds, with intervals."""
    by_arm: defaultdict[str, list[JsonObject]] = defaultdict(list)
    for member in members:
        if member["finished"]:
            events = read_events(out / Path(member["name"]).name)
            *_, final = (each for each in events if each["event"] == "evaluation")
            by_arm[member["arm"]].append(final)
    rows = []
    for arm, finals in by_arm.items():
        means: defaultdict[str, Mean] = defaultdict(lambda: Mean(may_be_rate=False))
        unbounded: set[str] = set()
        for final in finals:
            for name, figure in final["figures"].items():
                means[name].add([figure["value"]])
            unbounded |= final["figures"].keys() - _rates(final)
        figures = {
            name: asdict(found if name in unbounded else found.within(0.0, 1.0))
            for name, mean in means.items()
            if (found := mean.unbounded())
        }
        rows.append({"arm": arm, "seeds": len(finals), "figures": figures})
    return rows


def _rates(evaluation: JsonObject) -> list[str]:
    """Return the names of an evaluation's metrics that are rates, and so lie from 0 to 1."""
    if "rates" in evaluation:
        return evaluation["rates"]
    # Release 0.1.0 did not list them, but gave Wilson's interval to them alone.
    return [name for name, each in evaluation["figures"].items() if _has_wilson_interval(each)]


def _has_wilson_interval(figure: JsonObject) -> bool:
    """Return whether an interval is symmetric in log odds, as only Wilson's is."""
    value, (low, high) = figure["value"], figure["ci95"] or (0, 0)
    return 0 <= low < high <= 1 and math.isclose(
        value**2 * (1 - low) * (1 - high), (1 - value) ** 2 * low * high
    )
