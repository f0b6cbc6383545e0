"""Noticing that a training's return rises while its held-out return falls."""

from collections.abc import Iterable
from contextlib import suppress
from statistics import fmean

from rollyard.core.errors import UsageError
from rollyard.runs.compare import compare
from rollyard.store.store import Store
from rollyard.util.json import JsonObject


def warning(events: Iterable[JsonObject], latest: JsonObject, store: Store) -> str | None:
    """Return a warning if the `latest` evaluation is clearly below the best one before it, and the
    training's return rose from the first quarter of the steps between them to the last."""
    events = [*events]
    earlier = [each for each in events if "return" in each.get("figures", ())]
    if not earlier:
        return None
    best = max(earlier, key=lambda each: each["figures"]["return"]["value"])
    # A step's episodes are played before its update, so the first is by the evaluated weights.
    since = [each for each in events if "return" in each and each["steps"] > best["steps"]]
    if len(since) < 2:
        return None
    quarter = max(1, len(since) // 4)
    before, after = (fmean(e["return"] for e in s) for s in (since[:quarter], since[-quarter:]))
    with suppress(UsageError):  # A run may have been removed, or have no scored episode.
        held = compare(best["run_id"], latest["run_id"], store).returns
        if after > before and held.clear and held.difference.value < 0:
            return (
                f"since step {best['steps']:,}, the training return rose from {before:.3g} to "
                f"{after:.3g} while the held-out return fell from {held.a:.3g} to {held.b:.3g}. "
                "The model may be exploiting the reward, or overfitting. To see how: "
                f"rollyard compare {best['run_id']} {latest['run_id']}"
            )
    return None
