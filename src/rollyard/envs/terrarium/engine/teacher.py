"""The teacher, and a baseline of two rules. Each reads only the creature's body and memory."""

import numpy as np

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array
from rollyard.envs.terrarium.engine.motor import move_for, steps_home, steps_to_shelter
from rollyard.envs.terrarium.engine.rules import (
    COMFORT,
    DAY,
    ENOUGH,
    FAR,
    NIGHTFALL,
    PRIMITIVES,
    THIRST,
    Ground,
    Intent,
    Mode,
    Move,
    Role,
)
from rollyard.envs.terrarium.engine.state import Choices, Creature

_PRESSING = 0.3
_DISCOMFORT = 0.25
"""Of those from 0.05 to 0.35, the one with which the two rules survive most often."""
_OBEYING = np.array(
    [Intent[{"NONE": "EXPLORE", "AVOID": "AVOID_USER"}.get(mode.name, mode.name)] for mode in Mode]
)


@rule
def as_action(me: Creature, choices: Choices, intent: int) -> int:
    """Return an intent as an action of the kind in play."""
    if choices.motor:
        return intent
    move = move_for(me, intent)
    return move if move < PRIMITIVES else Move.WAIT.value


@rule
def two_rules(me: Creature) -> int:
    """Return the baseline's intent: shelter when hot or cold, or else serve the lowest need."""
    if abs(me.temperature - COMFORT) > _DISCOMFORT:
        return Intent.SEEK_SHELTER.value
    if me.energy < min(me.food, me.water):
        return Intent.REST.value
    return Intent.SEEK_FOOD.value if me.food < me.water else Intent.SEEK_WATER.value


@rule
def taught_intent(me: Creature, directive: int, allowed: Array, homebound: bool) -> int:
    """Return the teacher's intent, which is no shortcut.

    It is `homebound` where home is the only shelter. It then stays there whenever it has enough
    food and water for the night.
    """
    intent = intent_for(me, directive, allowed)
    is_idle = intent == Intent.EXPLORE and directive != Mode.EXPLORE
    if (intent == Intent.SEEK_FOOD or intent == Intent.SEEK_WATER) and not directive:
        sought = Ground.FOOD.value if intent == Intent.SEEK_FOOD else Ground.WATER.value
        at_dusk = min(me.food, me.water) - max(NIGHTFALL - me.hour, 0) * THIRST
        is_idle = at_dusk > 2 * ENOUGH and me.nearest[sought].distance > 1
    if homebound and allowed[Intent.RETURN_HOME] and (is_idle or intent == Intent.SEEK_SHELTER):
        return Intent.RETURN_HOME.value if steps_home(me) else Intent.REST.value
    return intent


@rule
def intent_for(me: Creature, directive: int, allowed: Array) -> int:
    """Return what the teacher would do first: keep safe, meet pressing needs, and then obey."""
    threat, sheltered = me.nearest_other[Role.THREAT], steps_to_shelter(me) == 0
    if threat.alert and threat.distance <= 4 and threat.age <= 2 and not sheltered:
        if steps_to_shelter(me) <= 2:
            return Intent.SEEK_SHELTER.value
        if me.nearest[Ground.COVER].distance <= 1 and allowed[Intent.HIDE]:
            return Intent.HIDE.value
        if allowed[Intent.RETREAT_FROM_OTHER] and me.energy > 0.03:
            return Intent.RETREAT_FROM_OTHER.value
    if me.energy < 0.05 or (me.errand == Intent.REST and me.energy < 0.25):
        return Intent.REST.value

    walk = min(steps_to_shelter(me), steps_home(me), 25)
    settling = me.errand == Intent.SEEK_SHELTER or (sheltered and me.errand == Intent.REST)
    late = me.hour + walk + 15 * settling >= NIGHTFALL + 2
    thirst = _urge(me, me.water, Ground.WATER.value, me.errand == Intent.SEEK_WATER, late)
    hunger = _urge(me, me.food, Ground.FOOD.value, me.errand == Intent.SEEK_FOOD, late)
    errand = Intent.SEEK_WATER.value if thirst >= hunger else Intent.SEEK_FOOD.value
    cooling = me.errand == Intent.SEEK_SHELTER or me.errand == Intent.REST
    burning = me.temperature > (0.58 if cooling else 0.78)
    # To turn back from food or water for the heat would be to pay for the walk twice.
    if max(thirst, hunger) > _PRESSING and not (burning and cooling and min(me.food, me.water) > 0):
        return errand
    if late or (burning and me.nearest[Ground.HOT].distance == 0):
        return Intent.REST.value if sheltered else Intent.SEEK_SHELTER.value
    if burning:
        return Intent.REST.value
    obeying = _OBEYING[directive]
    if directive and allowed[obeying] and me.energy > 0.15:
        return obeying
    if me.energy < 0.25 or (me.errand == Intent.REST and me.energy < 0.7):
        return Intent.REST.value
    if max(thirst, hunger) > 0:
        return errand
    curious = me.nearest[Ground.CURIO].distance < FAR and allowed[Intent.INSPECT]
    return Intent.INSPECT.value if curious else Intent.EXPLORE.value


@inlined
def _urge(me: Creature, level: float, kind: int, under_way: bool, late: bool) -> float:
    """Return a need's urgency. Above 0 it is worth meeting; above `_PRESSING`, before all else."""
    distance = me.nearest[kind].distance
    if distance <= 1 and level < (0.8 if under_way else 0.6):
        return 2 - level
    if late:
        # Leaving shelter is worth it only for what is near, and will not wait for the morning.
        by_dawn = level - (DAY - me.hour) * THIRST
        worth = (distance <= 10 + 8 * under_way and by_dawn < 0.15) or level == 0
        return 1 - level + 0.1 * under_way - min(distance, 25) / 100 if worth else 0.0
    return 0.8 - level + 0.08 * under_way - min(distance, 25) / 200
