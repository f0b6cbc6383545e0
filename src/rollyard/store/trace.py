"""An episode's turns as bytes: JSON lines of `[kind, value]`, compressed with zlib.

Each event is written as it happens, so an environment may go on to change what it handed over.
A model request repeats its history, so it is kept as its difference from the one before.
"""

import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError

from rollyard.core.errors import Fault
from rollyard.core.model import POLICY, Exchange, Maker
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Episode, Result, Turn, Verdict
from rollyard.core.step import Observation, Step
from rollyard.util.json import JsonObject, plain

_PICTURE = "sha256:"
_PROMPT_IDS = "prompt_token_ids"
_BUFFERED_LINES = 256


@dataclass(slots=True)
class _Splice:
    """A list, as the first `head` and last `tail` items of the one before, and then `new`."""

    head: int
    tail: int
    new: list[Any]

    @staticmethod
    def between(old: list[Any], now: list[Any]) -> "_Splice":
        if now[: len(old)] == old:
            return _Splice(len(old), 0, now[len(old) :])
        pairs = enumerate(zip(old, now, strict=False))
        head = next((at for at, (a, b) in pairs if a != b), len(now))
        rest = now[head:]
        sizes = range(min(len(old) - head, len(rest)), 0, -1)
        tail = next((n for n in sizes if old[-n] == rest[0] and old[-n:] == rest[:n]), 0)
        return _Splice(head, tail, rest[tail:])

    def onto(self, old: list[Any]) -> list[Any]:
        return old[: self.head] + old[len(old) - self.tail :] + self.new


@dataclass(slots=True)
class _Delta:
    """An exchange, less what the same agent's last one already holds."""

    agent: str
    latency: float
    attempts: int
    keys: list[str]
    changed: JsonObject
    messages: _Splice
    response: JsonObject
    prompt_ids: _Splice | None = None
    maker: Maker | None = None
    """None for the policy, and in the records of 0.1.0."""
    error: str | None = None


@dataclass(slots=True)
class ServerTrace:
    trace: JsonObject


@dataclass(slots=True)
class Reference:
    value: Any


@dataclass(slots=True)
class Inherited:
    value: Any


@dataclass(slots=True)
class Bequeathed:
    value: Any


@dataclass(slots=True)
class Verdicts:
    """They replace any before them."""

    verdicts: list[Verdict]


@dataclass(slots=True)
class _Last:
    request: JsonObject = field(default_factory=dict)
    messages: list[Any] = field(default_factory=list)
    prompt_ids: list[int] = field(default_factory=list)


_KINDS: dict[str, type] = {
    "briefing": EnvPrompt,
    "opening": Observation,
    "exchange": _Delta,
    "decision": Decision,
    "step": Step,
    "server_trace": ServerTrace,
    "reference": Reference,
    "inherited": Inherited,
    "bequeathed": Bequeathed,
    "verdicts": Verdicts,
}
_READERS: dict[str, TypeAdapter[Any]] = {kind: TypeAdapter(cls) for kind, cls in _KINDS.items()}
_WRITERS = {
    cls: (f'["{kind}",'.encode(), _READERS[kind].serializer) for kind, cls in _KINDS.items()
}


class TraceWriter:
    def __init__(self, begun: bytes = b"", pictures: Mapping[str, str] = {}) -> None:
        """`begun` is a trace to go on from."""
        self.pictures = dict(pictures)
        """Data URLs by hash."""
        self._lines = [zlib.decompress(begun)] if begun else []
        self._compressed: list[bytes] = []
        self._compressor: zlib._Compress | None = None
        self._last: dict[str, _Last] = {}

    def add(self, event: object) -> None:
        """Write an instance of one of the kinds."""
        kind = type(event)
        start, writer = _WRITERS.get(kind) or next(_WRITERS[c] for c in kind.mro() if c in _WRITERS)
        try:
            body = writer.to_json(event, exclude_defaults=True, fallback=plain, warnings="error")
        except PydanticSerializationError as error:
            reason = " ".join(str(error).split())[:300]
            raise Fault("not_json", f"its {kind.__name__} cannot be stored: {reason}") from None
        self._lines.append(b"%b%b]\n" % (start, body))
        if len(self._lines) >= _BUFFERED_LINES:
            self._compress()

    def add_exchange(self, exchange: Exchange) -> None:
        last = self._last.setdefault(exchange.agent, _Last())
        request, response = dict(exchange.request), exchange.response
        keys, messages = list(request), list(request.pop("messages"))
        changed = {
            k: v for k, v in request.items() if k not in last.request or last.request[k] != v
        }
        splice = _Splice.between(last.messages, messages)
        splice.new = [_swap_pictures(message, self._keep_picture) for message in splice.new]
        delta = _Delta(
            exchange.agent, exchange.latency, exchange.attempts, keys, changed, splice, response
        )
        delta.maker = (
            None if (exchange.agent, exchange.maker) == (POLICY, "player") else exchange.maker
        )
        delta.error = exchange.error
        if isinstance(ids := response.get(_PROMPT_IDS), list):
            delta.prompt_ids = _Splice.between(last.prompt_ids, ids)
            delta.response = response | {_PROMPT_IDS: None}
            last.prompt_ids = ids
        last.request, last.messages = request, messages
        self.add(delta)

    def finish(self) -> bytes:
        """The trace so far. More may still be added."""
        compressor = self._compress().copy()
        return b"".join([*self._compressed, compressor.flush()])

    def _compress(self) -> "zlib._Compress":
        self._compressor = self._compressor or zlib.compressobj(level=2)
        self._compressed.append(self._compressor.compress(b"".join(self._lines)))
        self._lines.clear()
        return self._compressor

    def _keep_picture(self, url: str) -> str:
        if not url.startswith(("data:", _PICTURE)):
            return url
        digest = hashlib.sha256(url.encode()).hexdigest()
        self.pictures[digest] = url
        return _PICTURE + digest


def as_stored(step: Step) -> Step:
    """The step as it would be read back."""
    reader = _READERS["step"]
    return reader.validate_json(reader.serializer.to_json(step, fallback=plain))


def read_trace(result: Result, trace: bytes, picture: Callable[[str], str]) -> Episode:
    """`picture` gives the data URL for a hash. Damage raises `zlib.error` or `ValueError`."""

    def restore(url: str) -> str:
        return picture(url.removeprefix(_PICTURE)) if url.startswith(_PICTURE) else url

    episode = Episode(result)
    lasts: dict[str, _Last] = {}
    waiting: list[Exchange] = []
    unmarked: set[int] = set()
    for line in zlib.decompress(trace).split(b"\n")[:-1]:
        kind, _, value = line[2:-1].partition(b'",')
        match event := _READERS[kind.decode()].validator.validate_json(value):
            case EnvPrompt():
                episode.briefing = event
            case Observation():
                episode.opening, episode.opening_exchanges = event, waiting
                waiting = []
            case _Delta():
                waiting.append(_expand(event, lasts.setdefault(event.agent, _Last()), restore))
                if event.maker is None and event.agent != POLICY:
                    waiting[-1].maker = "environment"
                    unmarked.add(id(waiting[-1]))
            case Decision():
                episode.turns.append(Turn(event, exchanges=waiting))
                waiting = []
            case Step():
                episode.turns[-1].steps.append(event)
                episode.turns[-1].exchanges += waiting  # Those that the environment made for it.
                waiting = []
            case Inherited():
                episode.inherited = event.value
            case Bequeathed():
                episode.bequeathed = event.value
            case ServerTrace():
                episode.server_trace = event.trace
            case Reference():
                episode.reference = event.value
            case Verdicts():
                episode.verdicts = event.verdicts
    episode.last_exchanges = waiting
    if episode.verdicts or result.unscored:
        # In 0.1.0, only a rubric's judge was asked after a scored episode's last step.
        for exchange in (each for each in waiting if id(each) in unmarked):
            exchange.maker = "judge"
    return episode


def _expand(delta: _Delta, last: _Last, restore: Callable[[str], str]) -> Exchange:
    delta.messages.new = [_swap_pictures(message, restore) for message in delta.messages.new]
    last.messages = delta.messages.onto(last.messages)
    known = last.request | delta.changed | {"messages": last.messages}
    last.request = {key: known[key] for key in delta.keys}
    if delta.prompt_ids:
        last.prompt_ids = delta.response[_PROMPT_IDS] = delta.prompt_ids.onto(last.prompt_ids)
    made_by = delta.agent, delta.maker or "player"
    return Exchange(
        last.request, delta.response, delta.latency, delta.attempts, *made_by, delta.error
    )


def _swap_pictures(message: JsonObject, swap: Callable[[str], str]) -> JsonObject:
    def swapped(part: Any) -> object:
        match part:
            case {"image_url": {"url": str(url)} as image}:
                return {**part, "image_url": {**image, "url": swap(url)}}
        return part

    parts: Sequence[object] | None = message.get("content")
    return message | {"content": [*map(swapped, parts)]} if isinstance(parts, list) else message
