"""Noticing that a training's return rises while its held-out return falls."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from statistics import fmean

from rollyard.core.errors import UsageError
from rollyard.runs.compare import compare
from rollyard.store.store import Store
from rollyard.util.json import JsonObject


def warning(events: Iterable[JsonObject], latest: JsonObject, store: Store) -> str | None:
    """Return a warning if the held-out return clearly fell while the training's clearly rose.

    The `latest` evaluation is set against the best one before it.
    """
    events = [*events]
    earlier = [each for each in events if "return" in each.get("figures", ())]
    if not earlier:
        return None
    best = max(earlier, key=lambda each: each["figures"]["return"]["value"])
    # A step's episodes are played before its update, so the first is by the evaluated weights.
    since = [e["return"] for e in events if "return" in e and e["steps"] > best["steps"]]
    if not (rise := _rise(since)):
        return None
    before, after = rise
    with suppress(UsageError):  # A run may have been removed, or have no scored episode.
        held = compare(best["run_id"], latest["run_id"], store).returns
        if held.clear and held.difference.value < 0:
            return (
                f"since step {best['steps']:,}, the training return rose from {before:.3g} to "
                f"{after:.3g} while the held-out return fell from {held.a:.3g} to {held.b:.3g}. "
                "The model may be exploiting the reward, or overfitting. To see how: "
                f"rollyard compare {best['run_id']} {latest['run_id']}"
            )
    return None


def _rise(returns: list[float]) -> tuple[float, float] | None:
    """Return the means of the first and the last quarter, if they rose by two standard errors."""
    if len(returns) < 2:
        return None
    quarter = max(1, len(returns) // 4)
    before, after = fmean(returns[:quarter]), fmean(returns[-quarter:])
    # From neighbouring steps, so that the rise itself hardly counts as noise.
    error = (fmean((b - a) ** 2 for a, b in pairwise(returns)) / quarter) ** 0.5
    return (before, after) if after - before > 2 * error else None
