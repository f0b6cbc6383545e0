"""The names and numbers of the world. x runs east and y south; needs run from 0, unmet, to 1."""

from enum import IntEnum

import numpy as np


class Ground(IntEnum):
    UNKNOWN = 0
    ROCK = 1
    WATER = 2
    FOOD = 3
    COVER = 4
    SHELTER = 5
    HOT = 6
    CURIO = 7
    FOG = 8
    OPEN = 9
    RICH_FOOD = 10
    HOME = 11
    WALL = 12
    BARE = 13
    """A bush that has been eaten."""
    DULL = 14
    """A curio that has been inspected."""


KINDS = Ground.FOG + 1
"""The grounds below this are the kinds that memory can be searched for."""
_ALIKE = {Ground.RICH_FOOD: Ground.FOOD, Ground.HOME: Ground.SHELTER, Ground.WALL: Ground.ROCK}
KIND_OF = np.array([_ALIKE.get(each, each if each < KINDS else 0) for each in Ground], np.uint8)


class Role(IntEnum):
    USER = 0
    RIVAL = 1
    THREAT = 2


MOST_OF_A_ROLE = 6
ROLES = np.array([Role.USER, *[Role.RIVAL] * MOST_OF_A_ROLE, *[Role.THREAT] * MOST_OF_A_ROLE])
OTHERS = len(ROLES)


class Move(IntEnum):
    """What a body can do in a tick. The first nine are the primitive actions."""

    MOVE_NORTH = 0
    MOVE_EAST = 1
    MOVE_SOUTH = 2
    MOVE_WEST = 3
    EAT = 4
    DRINK = 5
    REST = 6
    HIDE = 7
    WAIT = 8
    FACE_NORTH = 9
    FACE_EAST = 10
    FACE_SOUTH = 11
    FACE_WEST = 12
    GAZE = 13
    PEEK = 14


PRIMITIVES = Move.WAIT + 1
DX, DY = np.array([0, 1, 0, -1]), np.array([-1, 0, 1, 0])


class Intent(IntEnum):
    """The high-level actions, which the motor controller turns into moves."""

    SURVIVE = 0
    FOLLOW_DIRECTIVE = 1
    SEEK = 2
    SEEK_FOOD = 3
    SEEK_WATER = 4
    SEEK_SHELTER = 5
    RETURN_HOME = 6
    REST = 7
    REST_NEAR = 8
    EXPLORE = 9
    INSPECT = 10
    WAIT_WATCH = 11
    LOOK_LEFT = 12
    LOOK_RIGHT = 13
    LOOK_FORWARD = 14
    LOOK_TOWARD = 15
    SEEK_COVER = 16
    HIDE = 17
    PEEK = 18
    SEEK_MEMORY = 19
    APPROACH_USER = 20
    AVOID_USER = 21
    IGNORE_USER = 22
    TEST_FROM_DISTANCE = 23
    RETREAT_FROM_OTHER = 24
    PLAY_NEAR = 25
    SHADOW_OTHER = 26
    CIRCLE_OTHER = 27


INTENTS = len(Intent)


class Mode(IntEnum):
    """The directives that the user can give."""

    NONE = 0
    APPROACH_USER = 1
    AVOID = 2
    PLAY_NEAR = 3
    SEEK_FOOD = 4
    SEEK_WATER = 5
    HIDE = 6
    REST = 7
    EXPLORE = 8
    RETURN_HOME = 9


MODES = len(Mode)
LAST_SOCIAL_MODE = Mode.PLAY_NEAR
SPELL = 40
"""The ticks for which a directive lasts."""


class Cause(IntEnum):
    """What the creature died of."""

    NONE = 0
    HUNGER = 1
    THIRST = 2
    EXHAUSTION = 3
    COLD = 4
    HEAT = 5
    THREAT = 6
    RIVAL = 7


LARGEST_WORLD = 512
LONGEST_RADIUS = 12
LONGEST_MEMORY = 1200
FAR = 9999
"""The distance to what is not known."""

DAY, NIGHTFALL = 200, 140
HUNGER, THIRST = 1 / 320, 1 / 240
TIRING_AWAKE, TIRING_MOVE, RESTORING = 1 / 1000, 1 / 300, 1 / 25
MEAL, RICH_MEAL, SIP = 0.2, 0.5, 0.2
SATED = 0.9
"""Above this the creature takes no more."""
COMFORT, TOO_COLD, TOO_HOT = 0.5, 0.2, 0.8
DRAIN, HEALING = 0.012, 0.002
"""Health lost in a tick to each unmet need, and regained when there is none."""
BITE, NIP = 0.12, 0.03
REGROWTH = 180
ENOUGH, ON_WAKING = 0.1, 0.25
"""Where there is an oasis: the food and water that a night at home takes, and what it leaves."""


def names(members: type[IntEnum]) -> tuple[str, ...]:
    return tuple(each.name.lower() for each in members)
