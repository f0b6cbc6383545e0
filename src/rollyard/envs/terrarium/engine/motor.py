"""The motor controller: one tick's move for an intent.

It finds ways and nothing more. It weighs no need against another, and shuns no danger.
"""

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.terrarium.engine.bits import whole
from rollyard.envs.terrarium.engine.routes import NO_WAY, way_from, way_to, way_to_kind
from rollyard.envs.terrarium.engine.rules import DX, DY, FAR, KIND_OF, Ground, Intent, Move, Role
from rollyard.envs.terrarium.engine.state import Creature, recalled_at

_WAIT, _FACE = Move.WAIT.value, Move.FACE_NORTH.value
_HOMEWARD = 24
"""With no shelter in memory, home serves if it is this near."""


@rule
def move_for(me: Creature, intent: int) -> int:
    """Return this tick's move for an intent."""
    if intent >= Intent.APPROACH_USER:
        return _socially(me, intent)
    if intent >= Intent.INSPECT:
        return _attentively(me, intent)
    if intent == Intent.SEEK:
        food_first = me.nearest[Ground.FOOD].distance < me.nearest[Ground.WATER].distance
        return _consume(me, whole(Ground.FOOD.value if food_first else Ground.WATER.value))
    if intent == Intent.SEEK_FOOD:
        return _consume(me, whole(Ground.FOOD.value))
    if intent == Intent.SEEK_WATER:
        return _consume(me, whole(Ground.WATER.value))
    if intent == Intent.SEEK_SHELTER and steps_to_shelter(me) < steps_home(me):
        return _go_onto(me, whole(Ground.SHELTER.value), whole(_WAIT))
    if intent == Intent.RETURN_HOME or (
        intent == Intent.SEEK_SHELTER and steps_home(me) <= _HOMEWARD
    ):
        return _go_near(me, me.home_x - me.x, me.home_y - me.y, whole(0), whole(_WAIT))
    user = me.nearest_other[Role.USER]
    if intent == Intent.REST_NEAR and user.distance < FAR:
        return _go_near(me, user.dx, user.dy, whole(2), whole(Move.REST.value))
    return Move.REST.value if intent == Intent.REST or intent == Intent.REST_NEAR else _explore(me)


@inlined
def steps_home(me: Creature) -> int:
    return abs(me.home_x - me.x) + abs(me.home_y - me.y)


@inlined
def steps_to_shelter(me: Creature) -> int:
    return me.nearest[Ground.SHELTER].distance


@rule
def _attentively(me: Creature, intent: int) -> int:
    if intent == Intent.INSPECT:
        beside = me.nearest[Ground.CURIO].distance <= 1
        return _WAIT if beside else _or_explore(me, way_to_kind(me, whole(Ground.CURIO.value)))
    if intent == Intent.LOOK_LEFT or intent == Intent.LOOK_RIGHT:
        return _FACE + (me.facing + (1 if intent == Intent.LOOK_RIGHT else 3)) % 4
    if intent == Intent.LOOK_FORWARD:
        return Move.GAZE.value
    if intent == Intent.LOOK_TOWARD:
        other = me.nearest_other[_nearest_role(me, whole(Role.USER.value))]
        return _face(other.dx, other.dy) if other.distance < FAR else _WAIT
    if intent == Intent.SEEK_COVER:
        return _go_onto(me, whole(Ground.COVER.value), whole(_WAIT))
    if intent == Intent.HIDE and me.nearest[Ground.COVER].distance < FAR:
        return _go_onto(me, whole(Ground.COVER.value), whole(Move.HIDE.value))
    if intent == Intent.HIDE or intent == Intent.PEEK:
        return Move.HIDE.value if intent == Intent.HIDE else Move.PEEK.value
    if intent == Intent.SEEK_MEMORY:
        oldest = me.trail[max(me.tick - me.memory_steps, 0) % (me.memory_steps + 1)]
        return _go_near(me, oldest[0] - me.x, oldest[1] - me.y, whole(0), whole(_WAIT))
    return _WAIT


@rule
def _socially(me: Creature, intent: int) -> int:
    about_user = intent <= Intent.IGNORE_USER or intent == Intent.PLAY_NEAR
    other = me.nearest_other[_nearest_role(me, whole(Role.RIVAL.value)) if not about_user else 0]
    if other.distance == FAR and not about_user:
        other = me.nearest_other[Role.USER]
    dx, dy, distance = other.dx, other.dy, other.distance
    if distance == FAR:
        return _explore(me) if me.last_move == Move.WAIT else _WAIT
    if intent == Intent.APPROACH_USER:
        return _go_near(me, dx, dy, whole(0 if other.age else 1), whole(_WAIT))
    if intent == Intent.IGNORE_USER:
        return _face(-dx, -dy)
    too_near = intent == Intent.TEST_FROM_DISTANCE and distance < 4
    if intent == Intent.AVOID_USER or intent == Intent.RETREAT_FROM_OTHER or too_near:
        return _or_explore(me, way_from(me, dx, dy))
    if intent == Intent.TEST_FROM_DISTANCE or intent == Intent.SHADOW_OTHER:
        gap = 5 if intent == Intent.TEST_FROM_DISTANCE else 2
        return _go_near(me, dx, dy, whole(gap), _face(dx, dy))
    return _circle(me, dx, dy, whole(2 if intent == Intent.PLAY_NEAR else 4))


@inlined
def _nearest_role(me: Creature, first: int) -> int:
    best = Role.THREAT.value
    for role in range(first, Role.THREAT.value):
        one, other = me.nearest_other[role], me.nearest_other[best]
        if one.distance + one.age < other.distance + other.age:
            best = role
    return best


@rule
def _circle(me: Creature, dx: int, dy: int, radius: int) -> int:
    """Return the open step clockwise that strays least from the radius."""
    if abs(dx) + abs(dy) > radius + 1:
        return _or_explore(me, way_to(me, dx, dy, radius))
    best, best_score = _WAIT, -FAR
    for way in range(4):
        stray = abs(2 * (abs(dx - DX[way]) + abs(dy - DY[way])) - 2 * radius - 1)
        score = DX[way] * dy - DY[way] * dx - radius * stray
        if score > best_score and KIND_OF[recalled_at(me, DX[way], DY[way])] != Ground.ROCK:
            best, best_score = way, score
    return best


@rule
def _consume(me: Creature, kind: int) -> int:
    if me.nearest[kind].distance <= 1:
        return Move.EAT.value if kind == Ground.FOOD else Move.DRINK.value
    way, smell = way_to_kind(me, kind), me.smell[kind - Ground.WATER.value]
    strength = abs(smell[0]) + abs(smell[1])
    if way == NO_WAY and strength:
        way = way_to(me, int(8 * smell[0] / strength), int(8 * smell[1] / strength), whole(1))
    return _or_explore(me, way)


@rule
def _go_onto(me: Creature, kind: int, there: int) -> int:
    return _or_explore(me, way_to_kind(me, kind)) if me.nearest[kind].distance else there


@rule
def _go_near(me: Creature, dx: int, dy: int, within: int, there: int) -> int:
    return there if abs(dx) + abs(dy) <= within else _or_explore(me, way_to(me, dx, dy, within))


@inlined
def _or_explore(me: Creature, way: int) -> int:
    return _explore(me) if way == NO_WAY else way


@rule
def _explore(me: Creature) -> int:
    way = way_to(me, me.goal_x - me.x, me.goal_y - me.y, whole(3))
    return _WAIT if way == NO_WAY else way


@inlined
def _face(dx: int, dy: int) -> int:
    return _FACE + ((1 if dx > 0 else 3) if abs(dx) > abs(dy) else (2 if dy > 0 else 0))
