"""Trainings for the page, each read from its folder."""

from collections.abc import Iterator

from rollyard.core.errors import UsageError
from rollyard.store.store import Store
from rollyard.store.training_arms import arms_of
from rollyard.store.training_log import is_training, read_plan, read_training
from rollyard.util.json import JsonObject
from rollyard.util.words import has_words


def listed(store: Store, containing: str) -> Iterator[JsonObject]:
    """Yield the trainings that match the words, less any whose folder was moved or deleted."""
    for number, folder in store.trainings().items():
        try:
            recipe = read_plan(folder)["recipe"]
        except UsageError:
            continue
        if has_words(f"{recipe} {folder}", containing):
            yield {
                "id": number,
                "recipe": recipe,
                "folder": str(folder),
                "live": is_training(folder),
            }


def detail(store: Store, number: int) -> JsonObject:
    folder = store.trainings().get(number)
    if folder is None:
        raise UsageError(f"there is no training {number}. The list of runs shows them.")
    if not folder.is_dir():
        raise UsageError(
            f"this training's folder, {folder}, has been moved or deleted. Put it back, or run its "
            "command again with the new --out."
        )
    found = read_training(folder)
    # One that has finished with no evaluation has nothing to compare.
    evaluated = [each for each in found["members"] if each["evaluations"]]
    return found | {"live": is_training(folder), "arms": arms_of(folder, evaluated)}
