"""All that the player knows: the last observation, and the map that the earlier ones drew."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from rollyard.envs.crafter.engine.rules import (
    ACHIEVEMENT_NAMES,
    ACTIVE_WITHIN,
    ITEM_NAMES,
    SIZE,
    UNBLOCKED,
    WALKABLE,
    Achievement,
    Item,
    Kind,
    Material,
)
from rollyard.envs.crafter.scripted.grid import WIDTH, Cell, Den, cell_at, distance
from rollyard.util.json import JsonObject

UNSEEN = len(Material)
"""The ground of a cell that has never been in view."""
PLANTS = (Kind.PLANT, Kind.RIPE_PLANT)

_MATERIALS = {material.name.lower(): int(material) for material in Material}
_KINDS = {kind.name.lower(): kind for kind in Kind}
_LIKELY_UNDER = {
    **dict.fromkeys((Kind.PLAYER, Kind.COW, Kind.ZOMBIE, *PLANTS), Material.GRASS),
    Kind.SKELETON: Material.PATH,
}
_PREY = (Kind.COW, Kind.SKELETON)
_STRAYS = 4
"""An animal this near to a sighting is taken to be the same one."""
_BOWSHOT = 5


class Memory:
    """The scripted player's map and state, built from its observations alone."""

    def __init__(self, first: JsonObject) -> None:
        self.ground = bytearray(WIDTH * WIDTH)
        self.map = np.frombuffer(self.ground, np.uint8).reshape(WIDTH, WIDTH)
        """The same bytes as `ground`, by row and column."""
        self.map[1:-1, 1:-1] = UNSEEN
        self.seen_at = np.zeros((WIDTH, WIDTH), np.int32)
        self.cells: defaultdict[int, set[Cell]] = defaultdict(set)
        """By material."""
        self.sight = len(first["local_map"]) // 2
        self.now: int = first["num_steps_taken"]
        self.plant: Cell | None = None
        self.plant_age = 0
        self._sightings: dict[Cell, Kind] = {}
        self.den: Den | None = None
        """The one being made."""
        self.lookouts: dict[str, tuple[Cell, int]] = {}
        """Where the search for each thing is heading, and since when."""
        self.see(first)

    def see(self, data: JsonObject) -> None:
        """Take in an observation's data."""
        (x, y), (dx, dy) = data["player_position"], data["player_direction"]
        elapsed = data["num_steps_taken"] - self.now
        self.now += elapsed
        self.here = cell_at(x, y)
        self.ahead = cell_at(x + dx, y + dy)
        self.asleep: bool = data["sleeping"]
        self.daylight: float = data["daylight"]
        self.have: list[int] = [data["inventory"][name] for name in ITEM_NAMES]
        """By `Item`."""
        self._unlocked: list[bool] = [data["achievements_status"][n] for n in ACHIEVEMENT_NAMES]
        self._look(x, y, data["local_map"])
        self._watch_plant(elapsed)

    @property
    def achievements(self) -> int:
        return sum(self._unlocked)

    @property
    def crop(self) -> Cell | None:
        """The plant, for as long as none has been eaten."""
        return None if self.achieved(Achievement.EAT_PLANT) else self.plant

    def achieved(self, achievement: Achievement) -> bool:
        return self._unlocked[achievement]

    def affords(self, price: Mapping[Item, int]) -> bool:
        return all(self.have[item] >= amount for item, amount in price.items())

    def is_free(self, cell: Cell) -> bool:
        return self.ground[cell] in WALKABLE and cell not in self.creatures

    def in_view(self, kind: Kind) -> set[Cell]:
        return {cell for cell, creature in self.creatures.items() if creature is kind}

    def last_seen(self, kind: Kind) -> set[Cell]:
        return {cell for cell, creature in self._sightings.items() if creature is kind}

    def line_of_fire(self, cell: Cell, step: int) -> Iterator[Cell]:
        """Yield the next few cells that an arrow would cross."""
        for _ in range(_BOWSHOT):
            cell += step
            if self.ground[cell] not in UNBLOCKED:
                return
            yield cell

    def _look(self, x: int, y: int, rows: list[list[str]]) -> None:
        sight, ground = self.sight, self.ground
        left, right = max(x - sight, 0), min(x + sight + 1, SIZE)
        top, bottom = max(y - sight, 0), min(y + sight + 1, SIZE)
        self.seen_at[top + 1 : bottom + 1, left + 1 : right + 1] = self.now
        self.creatures: dict[Cell, Kind] = {}
        for row in range(top, bottom):
            names = rows[row - y + sight][left - x + sight : right - x + sight]
            for cell, name in enumerate(names, cell_at(left, row)):
                material = _MATERIALS.get(name)
                if material is None:
                    self._note_creature(cell, _KINDS[name])
                elif material != ground[cell]:
                    self._set_ground(cell, material)
        del self.creatures[self.here]
        self._track_prey()

    def _track_prey(self) -> None:
        """Remember where each animal left the view, until the player has been there."""
        prey = {cell: kind for cell, kind in self.creatures.items() if kind in _PREY}
        self._sightings = prey | {
            cell: kind
            for cell, kind in self._sightings.items()
            if distance(cell, self.here) >= self.sight
            and not any(prey[seen] is kind and distance(seen, cell) <= _STRAYS for seen in prey)
        }

    def _note_creature(self, cell: Cell, kind: Kind) -> None:
        """Note a creature, which shows that its ground is open. An arrow may be over lava."""
        self.creatures[cell] = kind
        if kind in _LIKELY_UNDER and self.ground[cell] not in WALKABLE:
            self._set_ground(cell, _LIKELY_UNDER[kind])

    def _set_ground(self, cell: Cell, material: int) -> None:
        self.cells[self.ground[cell]].discard(cell)
        self.cells[material].add(cell)
        self.ground[cell] = material

    def _sees(self, cell: Cell) -> bool:
        return bool(self.seen_at.item(cell) == self.now)

    def _watch_plant(self, elapsed: int) -> None:
        if self.plant and self._sees(self.plant) and self.creatures.get(self.plant) not in PLANTS:
            self.plant = None
        if self.plant is None:
            self.plant = next((c for c, kind in self.creatures.items() if kind in PLANTS), None)
            self.plant_age = 0
        elif distance(self.here, self.plant) <= ACTIVE_WITHIN:
            self.plant_age += elapsed
