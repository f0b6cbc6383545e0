"""Whether an environment's schemas are sound, its tools hold up, and its episodes end."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from rollyard.audit.harness import Finding, Harness, moves_of
from rollyard.audit.model_budget import OVER_BUDGET
from rollyard.core.errors import Fault
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Episode, Turn
from rollyard.core.rubric import Rubric
from rollyard.core.step import Call
from rollyard.policies.random import drawing
from rollyard.rollout.scoring import by_code
from rollyard.util.json import JsonObject

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TEXTS = ("", " ", "0", "-1", "two words\nand a line", "é☃ '\"\\{}%s", "x" * 10_000)
_NUMBERS = (0, -1, 1, 10**6, -(10**6))
_REPEATS = 3
"""A tool may hold up once, and crash when it is called again."""


def schemas(briefing: EnvPrompt) -> Iterator[Finding]:
    """Yield the flaws in an environment's instructions and tool schemas."""
    if not briefing.instructions.strip():
        yield Finding(
            "schema", "there are no instructions. Give the class a docstring.", warning=True
        )
    names = [tool.name for tool in briefing.tools]
    for tool in briefing.tools:
        if not _TOOL_NAME.fullmatch(tool.name) or names.count(tool.name) > 1:
            rule = "Each needs its own, of up to 64 ASCII letters, digits, '_' or '-'."
            yield Finding("schema", f"model servers refuse the tool name '{tool.name}'. {rule}")
        if not tool.description:
            yield Finding("schema", f"tool {tool.name} has no docstring.", warning=True)
        for name, schema in tool.parameters["properties"].items():
            if not schema.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
                yield Finding(
                    "schema", f"argument {name} of {tool.name} has no type.", warning=True
                )


def failure_of(episode: Episode) -> Iterator[Finding]:
    """Yield a finding if the episode failed, unless the model budget failed it."""
    if (failure := episode.result.failure) and failure.cause != OVER_BUDGET:
        message = failure.message.rstrip(".") + "."
        yield Finding(failure.cause, message, episode.result.seed, moves_of(episode))


def code_criteria(rubric: Rubric, episode: Episode) -> Iterator[Finding]:
    """Yield a finding for each criterion whose function fails on the episode.

    Each is also tried after a model's unusable reply, which has neither calls nor text.
    """
    silent = replace(episode, turns=[*episode.turns, Turn(Decision(unusable="empty_reply"))])
    for criterion in (each for each in rubric.criteria if callable(each.test)):
        for tried, note in ((episode, ""), (silent, " That was after a model's unusable reply.")):
            try:
                for turn in range(1, len(tried.turns) + 1) if criterion.each_turn else (None,):
                    by_code(criterion, tried, turn)
            except Fault as fault:
                message = f"{fault.message.rstrip('.')}.{note}"
                yield Finding(fault.cause, message, episode.result.seed, moves_of(episode))
                break


def endings(random_play: Sequence[Episode], scripted: Sequence[Episode]) -> Iterator[Finding]:
    """Yield a finding if no episode ended by itself."""
    played = [each.result for each in (*random_play, *scripted) if not each.result.failure]
    if played and all(result.ending in ("max_turns", "player_stopped") for result in played):
        who = "random or scripted" if scripted else "random"
        remedy = "Give a Step done=True" + (
            "." if scripted else ", or add a player that can finish."
        )
        message = f"no {who} episode ended by itself within the limit of turns. {remedy}"
        yield Finding("no_end", message, warning=not scripted)


async def odd_arguments(harness: Harness) -> AsyncIterator[Finding]:
    """Yield the failures from edge-case arguments that the schemas allow."""
    for decision in _odd_decisions(harness.env.briefing):
        episode = await harness.repeat([decision], harness.seeds[0], _REPEATS)
        for finding in failure_of(episode):
            yield finding
            if finding.kind == "timeout":
                return


def _odd_decisions(briefing: EnvPrompt) -> Iterator[Decision]:
    rng = Random(0)
    if briefing.replies:
        yield from (Decision(reply=text) for text in _TEXTS)
    for tool in briefing.tools:
        usual = drawing(tool.parameters)(rng)
        yield Decision((Call(tool.name, usual),))
        for name, schema in tool.parameters["properties"].items():
            for value in _odd_values(schema, rng):
                yield Decision((Call(tool.name, usual | {name: value}),))


def _odd_values(schema: JsonObject, rng: Random) -> list[Any]:
    if choices := schema.get("enum"):
        return choices[:50]
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return [value for each in alternatives for value in _odd_values(each, rng)]
    bounds = [schema[key] for key in ("minimum", "maximum") if key in schema]
    match schema.get("type"):
        case "integer":
            return [*_NUMBERS, *bounds]
        case "number":
            return [*_NUMBERS, *bounds, 0.5, 1e300]
        case "string":
            return [*_TEXTS]
        case "boolean":
            return [True, False]
        case "null":
            return [None]
        case "array":
            items = _odd_values(schema.get("items", {}), rng)
            return [[], items[:1] * 50, *([item] for item in items)]
        case "object":
            usual, inner = drawing(schema)(rng), schema.get("properties", {}).items()
            return [{}, *(usual | {k: v} for k, each in inner for v in _odd_values(each, rng))]
    return [None, "", 0, [], {}]
