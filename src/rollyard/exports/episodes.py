"""A whole episode as one line of JSON."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pydantic import TypeAdapter
from pydantic_core import to_json

from rollyard.core.record import Episode
from rollyard.core.step import Step
from rollyard.stats.report import result_json
from rollyard.util.json import chunks

_EPISODE = TypeAdapter(Episode)
_STEPS = TypeAdapter(list[Step])
_dumps = partial(to_json, ensure_ascii=True, inf_nan_mode="null")


def episode_line(episode: Episode) -> Iterator[bytes]:
    """Yield the line in pieces, as with every request in full it grows as the turns squared."""
    rest = _EPISODE.dump_python(replace(episode, turns=[], last_exchanges=[]), mode="json")
    turns = (
        {
            "decision": turn.decision,
            "steps": _STEPS.dump_python(turn.steps, mode="json"),
            "exchanges": iter(turn.exchanges),
        }
        for turn in episode.turns
    )
    long = {"turns": turns, "last_exchanges": iter(episode.last_exchanges)}
    yield from chunks(result_json(episode.result) | rest | long, _dumps)
    yield b"\n"
