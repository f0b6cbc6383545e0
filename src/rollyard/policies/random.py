"""The random policy: any tool, with arguments drawn from its schema."""

import math
from collections.abc import Callable, Sequence
from random import Random
from string import ascii_lowercase
from typing import Any, TypeAlias

from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.step import Call, Step
from rollyard.util.json import JsonObject

Draw: TypeAlias = Callable[[Random], Any]

SPAN = 100
"""The width of the range of a number that lacks a bound."""
LONGEST_LIST = 4
LONGEST_WORD = 8


class RandomPolicy(Policy):
    """A policy that calls a random tool with random arguments, and quits only if it must."""

    name = "random"
    cheap = True

    def start(self, seat: Seat) -> Player:
        return _RandomPlayer(seat)


class _RandomPlayer:
    def __init__(self, seat: Seat) -> None:
        self.rng = Random(seat.seed)
        tools = seat.briefing.tools
        if seat.briefing.replies or not all(tool.quits for tool in tools):
            tools = tuple(tool for tool in tools if not tool.quits)
        self.moves: list[tuple[str | None, Draw]] = [
            (tool.name, drawing(tool.parameters)) for tool in tools
        ]
        if seat.briefing.replies:
            self.moves.append((None, drawing({"type": "string"})))

    async def act(self, steps: Sequence[Step]) -> Decision:
        tool, draw = self.rng.choice(self.moves)
        value = draw(self.rng)
        return Decision(reply=value) if tool is None else Decision((Call(tool, value),))


def drawing(schema: JsonObject) -> Draw:
    """Return a function that draws values of a JSON Schema. Optional properties are left out."""
    schema = schema if isinstance(schema, dict) else {}  # `true` is a schema too.
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return lambda rng: rng.choice(choices)
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        draws = [drawing(each) for each in alternatives]
        return lambda rng: rng.choice(draws)(rng)
    if isinstance(kinds := schema.get("type"), list):
        return drawing({"anyOf": [schema | {"type": kind} for kind in kinds]})
    match schema.get("type"):
        case "object":
            return _object(schema)
        case "array":
            return _array(schema)
        case "integer":
            return _integer(schema)
        case "number":
            low, high = _bounds(schema)
            return lambda rng: rng.uniform(low, high)
        case "boolean":
            return lambda rng: rng.random() < 0.5
        case "null":
            return lambda rng: None
    shortest, longest = _lengths(schema, "Length", LONGEST_WORD)
    return lambda rng: "".join(rng.choices(ascii_lowercase, k=rng.randint(shortest, longest)))


def _object(schema: JsonObject) -> Draw:
    known = schema.get("properties", {})
    draws = [(name, drawing(known.get(name, {}))) for name in schema.get("required", ())]
    return lambda rng: {name: draw(rng) for name, draw in draws}


def _array(schema: JsonObject) -> Draw:
    if "prefixItems" in schema:
        draws = [drawing(each) for each in schema["prefixItems"]]
        return lambda rng: [draw(rng) for draw in draws]
    item = drawing(schema.get("items", {}))
    shortest, longest = _lengths(schema, "Items", LONGEST_LIST)
    return lambda rng: [item(rng) for _ in range(rng.randint(shortest, longest))]


def _integer(schema: JsonObject) -> Draw:
    low, high = _bounds(schema)
    unit = int(schema.get("multipleOf", 1)) or 1
    first = math.floor(low) + 1 if "exclusiveMinimum" in schema else math.ceil(low)
    last = math.ceil(high) - 1 if "exclusiveMaximum" in schema else math.floor(high)
    return lambda rng: unit * rng.randint(-(-first // unit), last // unit)


def _bounds(schema: JsonObject) -> tuple[float, float]:
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    if low is None:
        low = 0 if high is None or high > 0 else high - SPAN
    return low, low + SPAN if high is None else high


def _lengths(schema: JsonObject, kind: str, usual: int) -> tuple[int, int]:
    most = schema.get(f"max{kind}", math.inf)
    shortest = min(schema.get(f"min{kind}", 1), most)
    return shortest, min(most, max(shortest, usual))
