"""Whether a record from outside is a world that the rules could have made.

Compiled code does not check its indices, so everything that serves as one is checked here.
"""

import numpy as np

from rollyard.batch.records import Array
from rollyard.batch.snapshots import within
from rollyard.envs.crafter.engine.rng import WORDS
from rollyard.envs.crafter.engine.rules import MOST, SIZE, Direction, Harm, Kind, Material, Outcome
from rollyard.envs.crafter.engine.state import CHUNK_OF, CHUNKS, material_of, occupant_of


def is_sound(world: np.void) -> bool:
    return bool(
        within(world["steps"], 0, 2**62)
        and within(world["rng"]["used"], 0, WORDS)
        # A generator whose state is all zeros stays so.
        and world["rng"]["words"][1:].any()
        and within(material_of(world["cells"]), Material.OUTSIDE + 1, max(Material))
        and _player_is_sound(world["player"])
        and _creatures_are_sound(world)
        and _chunks_are_sound(world)
    )


def _player_is_sound(player: np.void) -> bool:
    return (
        within([player["x"], player["y"]], 0, SIZE - 1)
        and within(player["facing"], 0, max(Direction))
        and within(player["outcome"], 0, max(Outcome))
        and within(player["last_harm"], 0, max(Harm))
        and within(player["inventory"], 0, MOST)
        and within(player["achievements"], 0, 2**31 - 1)
    )


def _creatures_are_sound(world: np.void) -> bool:
    """Return whether the list of creatures and the map of occupants agree."""
    count = world["creature_count"]
    creatures = world["creatures"][:count]
    if not (
        within(count, 0, SIZE * SIZE - 1)
        and within(creatures["kind"], Kind.PLAYER + 1, max(Kind))
        and within([creatures["x"], creatures["y"]], 0, SIZE - 1)
    ):
        return False
    occupants = np.zeros((SIZE, SIZE), np.int8)
    occupants[creatures["x"], creatures["y"]] = creatures["kind"]
    occupants[world["player"]["x"], world["player"]["y"]] = Kind.PLAYER
    no_cell_is_shared = bool(np.count_nonzero(occupants) == count + 1)
    return no_cell_is_shared and np.array_equal(occupants, occupant_of(world["cells"]))


def _chunks_are_sound(world: np.void) -> bool:
    census = _count_by_chunk(occupant_of(world["cells"]), len(Kind))
    census[Kind.NOBODY] = 0
    areas = _count_by_chunk(material_of(world["cells"]), len(Material))
    touched = np.sort(world["touched"][: world["touched_count"]])
    return (
        within(world["touched_count"], 0, CHUNKS)
        and np.array_equal(touched, np.flatnonzero(world["is_touched"]))
        and np.array_equal(census, world["census"])
        and np.array_equal(areas, world["areas"])
    )


def _count_by_chunk(grid: Array, codes: int) -> Array:
    counts = np.bincount((grid * CHUNKS + CHUNK_OF).ravel(), minlength=codes * CHUNKS)
    return counts.reshape(codes, CHUNKS)
