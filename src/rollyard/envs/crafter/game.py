"""One game of Crafter, for Python to play."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollyard.batch import snapshots
from rollyard.batch.options import LAST_SEED, whole_number
from rollyard.envs.crafter.engine import textures
from rollyard.envs.crafter.engine.episode import begin, play_first
from rollyard.envs.crafter.engine.mask import mask_of_first
from rollyard.envs.crafter.engine.picture import frame_of
from rollyard.envs.crafter.engine.rules import (
    DAY,
    OFFSETS,
    SIZE,
    VIEW_COLUMNS,
    VIEW_ROWS,
    Action,
    Direction,
    Harm,
    Item,
    Kind,
    Material,
    Outcome,
)
from rollyard.envs.crafter.engine.soundness import is_sound
from rollyard.envs.crafter.engine.state import VERSION, World, material_of, occupant_of
from rollyard.envs.crafter.engine.symbolic import CHOICES, look_in_first, symbols_of_first
from rollyard.envs.crafter.engine.tables import DAYLIGHT
from rollyard.envs.crafter.engine.worldgen import lands

# An index into these is several times as fast as a call of the enum.
_DIRECTIONS, _OUTCOMES = tuple(Direction), tuple(Outcome)
_MATERIALS, _KINDS = tuple(Material), tuple(Kind)
_LAST_ACTION = int(max(Action))


class View(NamedTuple):
    """Codes of `Material` and `Kind`, by [row, column]: north is up, and the player central."""

    materials: NDArray[np.uint8]
    occupants: NDArray[np.uint8]


class Game:
    """The first episode of `crafter.Env(seed=seed)`. It has no limit on its steps."""

    def __init__(self, seed: int = 0) -> None:
        self._worlds = np.zeros(1, World.dtype)
        self._world = self._worlds[0]
        self._player = self._world["player"]
        self._inventory = self._player["inventory"]
        self.reset(seed)

    def reset(self, seed: int) -> None:
        [land] = lands([whole_number("seed", seed, 0, LAST_SEED)])
        begin(self._world, land)

    def step(self, action: int) -> float:
        """Play an `Action`, and return its reward. As in the original, the dead may play on."""
        return play_first(self._worlds, whole_number("action", action, 0, _LAST_ACTION))

    @property
    def steps(self) -> int:
        return int(self._world["steps"])

    @property
    def position(self) -> tuple[int, int]:
        """The player's x from the west, and y from the north."""
        return int(self._player["x"]), int(self._player["y"])

    @property
    def facing(self) -> Direction:
        return _DIRECTIONS[int(self._player["facing"])]

    @property
    def faced(self) -> tuple[Material, Kind]:
        """What is on the cell in front of the player."""
        (x, y), (dx, dy) = self.position, OFFSETS[self.facing]
        if not (0 <= x + dx < SIZE and 0 <= y + dy < SIZE):
            return Material.OUTSIDE, Kind.NOBODY
        cell: int = self._world["cells"].item(x + dx, y + dy)
        return _MATERIALS[int(material_of(cell))], _KINDS[int(occupant_of(cell))]

    @property
    def sleeping(self) -> bool:
        return bool(self._player["sleeping"])

    @property
    def daylight(self) -> float:
        """The light, from 0 at midnight to 1 at noon."""
        return float(DAYLIGHT[self.steps % DAY])

    @property
    def inventory(self) -> list[int]:
        """Amounts by `Item`, vitals included."""
        amounts: list[int] = self._inventory.tolist()
        return amounts

    @property
    def achievements(self) -> list[int]:
        """Counts by `Achievement`."""
        counts: list[int] = self._player["achievements"].tolist()
        return counts

    @property
    def outcome(self) -> Outcome:
        """Whether the last action worked, or else why it did nothing."""
        return _OUTCOMES[int(self._player["outcome"])]

    @property
    def dead(self) -> bool:
        return bool(self._inventory.item(Item.HEALTH) == 0)

    @property
    def cause_of_death(self) -> Harm | None:
        return Harm(self._player["last_harm"]) if self.dead else None

    def view(self, columns: int = VIEW_COLUMNS, rows: int = VIEW_ROWS) -> View:
        """Return the cells around the player."""
        columns = whole_number("columns", columns, 1, 2 * SIZE + 1)
        rows = whole_number("rows", rows, 1, 2 * SIZE + 1)
        codes = np.empty((2, rows, columns), np.uint8)
        look_in_first(self._worlds, columns, rows, codes.ravel())
        return View(codes[0], codes[1])

    def symbols(self) -> NDArray[np.uint8]:
        """Return the Gymnasium views' symbolic observation."""
        codes = np.empty(len(CHOICES), np.uint8)
        symbols_of_first(self._worlds, codes)
        return codes

    def mask(self) -> NDArray[np.uint8]:
        """Return 1 for each `Action` that would do something."""
        allowed = np.empty(len(Action), np.uint8)
        mask_of_first(self._worlds, allowed)
        return allowed

    def frame(self, size: int = 64) -> NDArray[np.uint8]:
        """Return the original's picture, `size` pixels a side. The first call loads its kernel."""
        size = whole_number("size", size, textures.SMALLEST, textures.LARGEST)
        return frame_of(self._world, size)

    def snapshot(self) -> bytes:
        return snapshots.pack(VERSION, self._worlds)

    def restore(self, snapshot: bytes) -> None:
        """Go back to a snapshot. One that is refused leaves the game as it was."""
        [worlds] = snapshots.unpack(snapshot, VERSION, self._worlds)
        if not is_sound(worlds[0]):
            raise snapshots.damaged()
        self._worlds.view(np.uint8)[:] = worlds.view(np.uint8)


@cache
def load_kernels(*, frames: bool, masks: bool = False) -> None:
    """Load or compile the kernels now, so that no step of an episode waits for that."""
    game = Game()
    game.step(Action.NOOP)
    game.view()
    if frames:
        game.frame()
    if masks:
        game.mask()
