"""The game in words: the recipes, the state, and why an action did nothing."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby

import numpy as np

from rollyard.envs.crafter.engine.rules import (
    ACHIEVEMENT_NAMES,
    ITEM_NAMES,
    PLACINGS,
    RECIPES,
    SOURCES,
    Action,
    Item,
    Kind,
    Material,
    Outcome,
)
from rollyard.envs.crafter.game import Game

ACTION_NAMES = tuple(action.name.lower() for action in Action)

_VITALS = Item.ENERGY + 1
_COMPASS = ("west", "east", "north", "south")
_CELL_NAMES = np.array(
    [[(kind or material).name.lower() for material in Material] for kind in Kind], object
)
"""By occupant and material. A creature hides the ground."""

_WHY = {
    Outcome.ASLEEP: "you are asleep until rested or hurt",
    Outcome.NOT_TIRED: "your energy is full",
    Outcome.BLOCKED: "{faced} is in the way",
    Outcome.NOTHING_THERE: "there is nothing to take from {faced}",
    Outcome.NO_SAPLING_FOUND: "you found no sapling this time",
    Outcome.NOT_RIPE: "the plant is not ripe",
    Outcome.NEEDS_PICKAXE: "{faced} needs {tool}",
    Outcome.OCCUPIED: "{faced} is in the way",
    Outcome.WRONG_GROUND: "it cannot go on {faced}",
    Outcome.LACKS_MATERIALS: "it takes {cost}",
    Outcome.NEEDS_TABLE: "you need a table next to you",
    Outcome.NEEDS_FURNACE: "you need a furnace next to you",
    Outcome.AT_EDGE: "nothing can be made on the north or west edge of the world",
}


@cache
def recipes() -> str:
    """Return the rules for collecting, placing and making, as the instructions list them."""
    lines = ["Collect, with `do`:"]
    for material, source in SOURCES.items():
        need = f", with the {ITEM_NAMES[source.tool]}" if source.tool else ""
        luck = f", one time in {1 / source.chance:.0f}" if source.chance < 1 else ""
        lines.append(f"- {ITEM_NAMES[source.gives]} from {material.name.lower()}{need}{luck}")
    lines.append("Place, on the cell that you face:")
    for action, placing in PLACINGS.items():
        ground = ", ".join(material.name.lower() for material in placing.on)
        lines.append(f"- {ACTION_NAMES[action]}: {_cost(placing.uses)}; on {ground}")
    lines.append("Make, next to a table:")
    for action, recipe in RECIPES.items():
        furnace = "; next to a furnace too" if recipe.needs_furnace else ""
        lines.append(f"- {ACTION_NAMES[action]}: {_cost(recipe.uses)}{furnace}")
    return "\n".join(lines)


def local_map(game: Game, size: int) -> list[list[str]]:
    """Return the name of each cell around the player, by row and column."""
    view = game.view(size, size)
    return _CELL_NAMES[view.occupants, view.materials].tolist()


def why_failed(game: Game, action: Action) -> str | None:
    """Return why the action just played did nothing, or None if it worked."""
    if (outcome := game.outcome) is Outcome.WORKED:
        return None
    material, kind = game.faced
    faced = _CELL_NAMES[kind, material] if material else "the edge of the world"
    if outcome is Outcome.ONLY_TURNED:
        return f"{ACTION_NAMES[action]} only turned you: {faced} is in the way"
    cost = tool = ""
    if outcome is Outcome.LACKS_MATERIALS:
        cost = _cost((PLACINGS.get(action) or RECIPES[action]).uses)
    elif outcome is Outcome.NEEDS_PICKAXE:
        needed = SOURCES[material].tool if material in SOURCES else None
        tool = f"the {ITEM_NAMES[needed]}" if needed else "a better pickaxe"
    why = _WHY[outcome].format(faced=faced, cost=cost, tool=tool)
    return f"{ACTION_NAMES[action]} did nothing: {why}"


def in_short(things: Iterable[str]) -> list[str]:
    """Return the things with each run of the same one named once, with its length."""
    runs = ((thing, sum(1 for _ in run)) for thing, run in groupby(things))
    return [thing if count == 1 else f"{thing} (x{count})" for thing, count in runs]


def state(
    game: Game, cells: list[list[str]], unlocked: tuple[bool, ...], calls: Sequence[str]
) -> str:
    """Return the text of an observation."""
    (x, y), amounts, middle = game.position, game.inventory, len(cells) // 2
    material, kind = game.faced
    held = [
        f"{name} {amount}"
        for name, amount in zip(ITEM_NAMES[_VITALS:], amounts[_VITALS:], strict=True)
        if amount
    ]
    health, food, drink, energy = amounts[:_VITALS]
    rows = "\n".join(map(" ".join, cells))
    return (
        f"Step {game.steps}, {'day' if game.daylight >= 0.5 else 'night'}. "
        f"You are {'asleep ' if game.sleeping else ''}at ({x}, {y}), "
        f"facing {_COMPASS[game.facing]}: {_CELL_NAMES[kind, material]}.\n"
        f"Health {health}, food {food}, drink {drink}, energy {energy}.\n"
        f"Inventory: {', '.join(held) or 'empty'}.\n"
        f"{_achievements(unlocked)}\n"
        f"Map, {middle} cells each way, north up and east right:\n{rows}\n"
        f"Last calls: {'; '.join(calls) or 'none'}."
    )


@lru_cache(maxsize=256)
def _achievements(unlocked: tuple[bool, ...]) -> str:
    done, to_do = (
        ", ".join(
            name for name, has in zip(ACHIEVEMENT_NAMES, unlocked, strict=True) if has is side
        )
        for side in (True, False)
    )
    return f"Unlocked: {done or 'none'}.\nOpen: {to_do or 'none'}."


def _cost(uses: Mapping[Item, int]) -> str:
    return ", ".join(f"{amount} {ITEM_NAMES[item]}" for item, amount in uses.items())
