"""An episode's turns as bytes: JSON lines of `[kind, value]`, compressed with zlib.

Each event is written as it happens, so an environment may go on to change what it handed over.
Model calls are kept as a `prefix_tree`.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError

from rollyard.core.errors import Fault
from rollyard.core.model import JUDGE, Exchange
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Episode, Result, Start, Turn, Verdict
from rollyard.core.step import FileChanges, Observation, Step
from rollyard.models.dialects import DIALECTS
from rollyard.store.prefix_tree import Delta, TreeReader, TreeWriter
from rollyard.util.json import JsonObject, plain

_PICTURE = "sha256:"
_BUFFERED_LINES = 256


@dataclass(slots=True)
class ServerTrace:
    """A trace event: the trace that a task app sent with its rollout."""

    trace: JsonObject


@dataclass(slots=True)
class Reference:
    """A trace event: what the environment gave for a rubric to score against."""

    value: Any


@dataclass(slots=True)
class Inherited:
    """A trace event: what the episode took over from the one before."""

    value: Any


@dataclass(slots=True)
class Bequeathed:
    """A trace event: what the episode left for the next."""

    value: Any


@dataclass(slots=True)
class Verdicts:
    """A trace event: a rubric's verdicts, which replace any before them."""

    verdicts: list[Verdict]


@dataclass(slots=True)
class ProgramLog:
    """A trace event: the end of what an agent program wrote to its standard error."""

    text: str


@dataclass(slots=True)
class Starts:
    """A trace event: how each of several agents began."""

    agents: dict[str, Start]


_KINDS: dict[str, type] = {
    "briefing": EnvPrompt,
    "opening": Observation,
    "exchange": Delta,
    "decision": Decision,
    "step": Step,
    "server_trace": ServerTrace,
    "reference": Reference,
    "inherited": Inherited,
    "bequeathed": Bequeathed,
    "verdicts": Verdicts,
    "program_log": ProgramLog,
    "last_files": FileChanges,
    "starts": Starts,
}
_READERS: dict[str, TypeAdapter[Any]] = {kind: TypeAdapter(cls) for kind, cls in _KINDS.items()}
_WRITERS = {
    cls: (f'["{kind}",'.encode(), _READERS[kind].serializer) for kind, cls in _KINDS.items()
}


class TraceWriter:
    """An episode's trace, as it is being written."""

    def __init__(self, begun: bytes = b"", pictures: Mapping[str, str] = {}) -> None:
        """`begun` is a trace to go on from."""
        self.pictures = dict(pictures)
        """Data URLs by hash."""
        self._lines = [zlib.decompress(begun)] if begun else []
        self._compressed: list[bytes] = []
        self._compressor: zlib._Compress | None = None
        self._begun = begun
        self._tree: TreeWriter | None = None

    def add(self, event: object) -> None:
        """Write an event, which must be of a class in `_KINDS`."""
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
        """Write a model call, as its difference from an earlier one."""
        if self._tree is None:
            self._tree = TreeWriter()
            # A picture that is not at hand keeps its hash, and so is only not shared.
            restore = partial(
                _restored, lambda digest: self.pictures.get(digest, _PICTURE + digest)
            )
            for event in _events(self._begun, restore) if self._begun else ():
                if isinstance(event, Exchange):
                    self._tree.add(event)
        delta = self._tree.add(exchange)
        _swap_pictures(delta, self._keep_picture)
        self.add(delta)

    def finish(self) -> bytes:
        """Return the compressed trace so far. More may still be added."""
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
    """Return the step as it would be read back."""
    reader = _READERS["step"]
    return reader.validate_json(reader.serializer.to_json(step, fallback=plain))


def read_trace(result: Result, trace: bytes, picture: Callable[[str], str]) -> Episode:
    """Return the whole episode. Damage raises `zlib.error` or `ValueError`.

    `picture` gives the data URL for a hash.
    """
    episode = Episode(result)
    waiting: list[Exchange] = []
    for event in _events(trace, partial(_restored, picture), _is_judged(result)):
        match event:
            case EnvPrompt():
                episode.briefing = event
            case Observation():
                episode.opening, episode.opening_exchanges = event, waiting
                waiting = []
            case Exchange():
                waiting.append(event)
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
            case FileChanges():
                episode.last_files = event
            case Starts():
                episode.starts = event.agents
            case ProgramLog():
                episode.program_log = event.text
            case Verdicts():
                episode.verdicts = event.verdicts
    episode.last_exchanges = waiting
    return episode


def written(episode: Episode) -> TraceWriter:
    """Return the trace of one agent's view of an episode."""
    writer = TraceWriter()
    events: list[object] = [episode.briefing, episode.opening]
    for turn in episode.turns:
        events += [*turn.exchanges, replace(turn.decision, agent=None), *turn.steps]
    for event in filter(None, (*events, *episode.last_exchanges)):
        writer.add_exchange(event) if isinstance(event, Exchange) else writer.add(event)
    if episode.verdicts:
        writer.add(Verdicts(episode.verdicts))
    return writer


def recoded(result: Result, trace: bytes, *, linear: bool = False) -> bytes:
    """Return the trace with its model calls stored afresh; with `linear`, as format 1 has them."""
    writer, tree = TraceWriter(), TreeWriter(linear=linear)
    for event in _events(trace, str, _is_judged(result)):
        writer.add(tree.add(event) if isinstance(event, Exchange) else event)
    return writer.finish()


def pictures_in(trace: bytes) -> set[str]:
    """Return the hashes of the pictures that a trace names."""
    found = re.findall(_PICTURE.encode() + rb"([0-9a-f]{64})", zlib.decompress(trace))
    return {each.decode() for each in found}


def has_branches(trace: bytes) -> bool:
    """Return whether a model call may be stored in a way that format 1 lacks."""
    lines = zlib.decompress(trace)
    return b',"base":' in lines or b',"middle":' in lines


def _is_judged(result: Result) -> bool:
    return result.unscored is not None or "rubric" in result.metrics


def _events(trace: bytes, restore: Callable[[str], str], judged: bool = False) -> Iterator[object]:
    """Yield each event, with the model calls whole. `restore` replaces each picture's address."""
    lines, tree = zlib.decompress(trace).split(b"\n")[:-1], TreeReader()
    # 0.1.0 did not say who made a call, but only a rubric's judge came after the last step.
    steps = (at for at in reversed(range(len(lines))) if lines[at].startswith(b'["step"'))
    judged_after = next(steps, -1) if judged else len(lines)
    for position, line in enumerate(lines):
        kind, _, value = line[2:-1].partition(b'",')
        event = _READERS[kind.decode()].validator.validate_json(value)
        if isinstance(event, Delta):
            if position > judged_after and (event.agent, event.maker) == (JUDGE, None):
                event.maker = "judge"
            _swap_pictures(event, restore)
            event = tree.add(event)
        yield event


def _restored(picture: Callable[[str], str], url: str) -> str:
    return picture(url.removeprefix(_PICTURE)) if url.startswith(_PICTURE) else url


def _swap_pictures(delta: Delta, swap: Callable[[str], str]) -> None:
    swapped, splice = DIALECTS[delta.dialect].swap_pictures, delta.messages
    splice.new = [each if isinstance(each, str) else swapped(each, swap) for each in splice.new]
    splice.middle = [
        each if isinstance(each, str) else swapped(each, swap) for each in splice.middle
    ]
