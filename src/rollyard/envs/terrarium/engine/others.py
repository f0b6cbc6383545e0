"""The user, the rivals and the threats. None of them heeds a directive.

Only those near the creature are played. One that is left far behind comes back somewhere ahead,
out of sight, so a tick costs the same in any size of world.
"""

from typing import Any

from rollyard.batch.compiler import inlined, rule
from rollyard.envs.terrarium.engine.bits import below, mixed, share
from rollyard.envs.terrarium.engine.body import hurt, is_concealed
from rollyard.envs.terrarium.engine.profiles import PROFILES
from rollyard.envs.terrarium.engine.rules import (
    BITE,
    DX,
    DY,
    KIND_OF,
    LONGEST_RADIUS,
    MOST_OF_A_ROLE,
    NIP,
    OTHERS,
    ROLES,
    Cause,
    Ground,
    Move,
    Role,
)
from rollyard.envs.terrarium.engine.state import Other, World
from rollyard.envs.terrarium.engine.terrain import FOOD_SITES, glance_at, ground_at, site, spend

_ARRIVALS, _STROLLS = 100, 200
_RANGE = 24
_THREAT_SIGHT, _LONGEST_CHASE, _CALM_TICKS, _BITE_PAUSE = 6, 14, 40, 5
_MEAL_PAUSE = 16


@rule
def play_others(world: World) -> None:
    me, profile = world.creature, PROFILES[world.profile]
    for who in range(OTHERS):
        other, role = world.others[who], ROLES[who]
        count = (
            1 if role == Role.USER else profile.rivals if role == Role.RIVAL else profile.threats
        )
        if who and (who - 1) % MOST_OF_A_ROLE >= count:
            continue
        if not other.present or max(abs(other.x - me.x), abs(other.y - me.y)) > _RANGE:
            _spawn(world, who)
        elif role == Role.USER:
            _move_user(world, other)
        elif role == Role.RIVAL:
            _move_rival(world, other, who)
        else:
            _move_threat(world, other, who)


@inlined
def _spawn(world: World, who: int) -> None:
    """Try once to place one of them. At the start the user is close, and the rest may be seen."""
    me, other, role = world.creature, world.others[who], ROLES[who]
    profile: Any = PROFILES[world.profile]
    code = mixed(world.seed, _ARRIVALS + who, me.tick, 0)
    with_user = role == Role.USER or (role == Role.RIVAL and profile.crowded)
    most = 2 if with_user and not me.tick else _RANGE - 2
    least = LONGEST_RADIUS + 1 if me.tick else 0 if with_user else 8
    x, y = me.x - most + below(code, 0, 2 * most + 1), me.y - most + below(code, 1, 2 * most + 1)
    fits = True
    if not with_user and (role == Role.RIVAL or profile.guarded_food):
        x, y, richness = site(world, FOOD_SITES, profile.food_gap, x, y)
        fits = role == Role.RIVAL or richness < profile.rich
    fits = fits and least <= max(abs(x - me.x), abs(y - me.y)) <= most
    other.present = fits and _is_free(world, x, y, role == Role.THREAT)
    other.x, other.y, other.post_x, other.post_y, other.chase = x, y, x, y, 0


@inlined
def _move_user(world: World, user: Other) -> None:
    """Move the user, who strolls, follows when left behind, and then steps over rocks."""
    me, leash = world.creature, PROFILES[world.profile].leash
    gap = abs(user.x - me.x) + abs(user.y - me.y)
    if gap <= leash:
        _stroll(world, user, 0, 4)
    elif gap > leash + 4 or me.tick % 2:
        across = abs(me.x - user.x) > abs(me.y - user.y)
        user.x += _sign(me.x - user.x) * across
        user.y += _sign(me.y - user.y) * (not across)
        user.post_x, user.post_y = me.x, me.y


@inlined
def _move_rival(world: World, rival: Other, who: int) -> None:
    me, profile = world.creature, PROFILES[world.profile]
    if profile.crowded:
        rival.post_x, rival.post_y = world.others[0].x, world.others[0].y
    _stroll(world, rival, who, 5 if profile.crowded else 2)
    if me.tick < rival.busy_until:
        return
    if profile.jealous_rivals and _is_beside(world, rival) and not _is_sheltered(world):
        hurt(world, NIP, Cause.RIVAL.value)
        rival.busy_until = me.tick + _MEAL_PAUSE // 2
    elif KIND_OF[ground_at(world, rival.x, rival.y)] == Ground.FOOD:
        spend(world, rival.x, rival.y)
        rival.busy_until = me.tick + _MEAL_PAUSE


@inlined
def _move_threat(world: World, threat: Other, who: int) -> None:
    """Move a threat, which chases what it sees a little slower than the creature runs.

    It tires of that, and sooner while it has lost sight.
    """
    me = world.creature
    if threat.chase >= _LONGEST_CHASE:
        threat.chase, threat.calm_until = 0, me.tick + _CALM_TICKS
    sees = me.tick >= threat.calm_until and _sees(world, threat)
    if threat.chase and not sees:
        threat.chase += 4
        return
    if not sees:
        if PROFILES[world.profile].patrols:
            leg = 8 if me.tick // 24 % 2 else -8
            x, y = threat.post_x + leg * (who % 2), threat.post_y + leg * (1 - who % 2)
            if me.tick % 3:
                _step(world, threat, x, y, who)
        else:
            _stroll(world, threat, who, 3 if PROFILES[world.profile].guarded_food else 7)
        return
    threat.chase += 1
    if not _is_beside(world, threat):
        if threat.chase % 4 != 1:
            _step(world, threat, me.x, me.y, who)
    elif me.tick >= threat.busy_until and threat.chase > 1:
        hurt(world, BITE, Cause.THREAT.value)
        threat.busy_until = me.tick + _BITE_PAUSE


@rule
def _sees(world: World, threat: Other) -> bool:
    """Return whether a threat sees the creature.

    Rock and cover break its line. Standing in cover, or crouching in the open, shortens it.
    """
    me = world.creature
    dx, dy = me.x - threat.x, me.y - threat.y
    if abs(dx) + abs(dy) > _THREAT_SIGHT or _is_sheltered(world) or is_concealed(world):
        return False
    covered = ground_at(world, me.x, me.y) == Ground.COVER
    if abs(dx) + abs(dy) > (2 if covered else 3 if me.last_move == Move.HIDE else _THREAT_SIGHT):
        return False
    steps = max(abs(dx), abs(dy))
    for step in range(1, steps):
        x, y = threat.x + round(dx * step / steps), threat.y + round(dy * step / steps)
        if ground_at(world, x, y) == Ground.ROCK or ground_at(world, x, y) == Ground.COVER:
            return False
    return True


@inlined
def _stroll(world: World, other: Other, who: int, roam: int) -> None:
    """Walk at half pace, to a spot near its post that changes now and then."""
    tick = world.creature.tick + who
    if tick % 2:
        code = mixed(world.seed, _STROLLS + who, tick // 16, 0)
        x = other.post_x - roam + below(code, 0, 2 * roam + 1)
        _step(world, other, x, other.post_y - roam + below(code, 1, 2 * roam + 1), who + 0)


@rule
def _step(world: World, other: Other, x: int, y: int, who: int) -> None:
    """Step along the longer axis, or the other; or, if both are barred, any way that is free."""
    dx, dy, wild = x - other.x, y - other.y, ROLES[who] == Role.THREAT
    luck = int(4 * share(mixed(world.seed, _STROLLS + who, world.creature.tick, 1), 0))
    best, best_gain = -1, -(1 << 30)
    for turn in range(4 if dx or dy else 0):
        way = (luck + turn) % 4
        gain = max(DX[way] * dx + DY[way] * dy, 0)
        if gain > best_gain and _is_free(world, other.x + DX[way], other.y + DY[way], wild):
            best, best_gain = way, gain
    if best >= 0:
        other.x, other.y = other.x + DX[best], other.y + DY[best]


@rule
def _is_free(world: World, x: int, y: int, wild: bool) -> bool:
    if not (0 <= x < world.size and 0 <= y < world.size):
        return False
    kind, taken = KIND_OF[glance_at(world, x, y)], x == world.creature.x and y == world.creature.y
    return not (taken or kind == Ground.ROCK or (wild and kind == Ground.SHELTER))


@inlined
def _is_beside(world: World, other: Other) -> bool:
    return abs(other.x - world.creature.x) + abs(other.y - world.creature.y) <= 1


@inlined
def _is_sheltered(world: World) -> bool:
    return KIND_OF[ground_at(world, world.creature.x, world.creature.y)] == Ground.SHELTER


@inlined
def _sign(value: int) -> int:
    return 1 if value > 0 else -1
