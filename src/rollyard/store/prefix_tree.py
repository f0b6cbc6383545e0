"""An episode's model calls as a tree, in which each is stored as its difference from another.

A request repeats its conversation so far. It is kept as what it adds to the earlier request with
which it shares the longest prefix, so the size stays linear however conversations interleave.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from itertools import takewhile
from operator import eq
from typing import Any

from rollyard.core.model import POLICY, Dialect, Exchange, Maker
from rollyard.models.dialects import DIALECTS
from rollyard.util.json import JsonObject

_MOST_TIPS = 1024
"""How many unfinished conversations of one episode are looked through."""
_EAGER_ITEMS = 2_000_000
"""Once an episode's requests hold this many messages and token ids, the rest are built on use."""
_KEPT_CALLS = 16


@dataclass(slots=True)
class Splice:
    """A list, as the first `head` items of another, `middle`, its last `tail`, and then `new`."""

    head: int
    tail: int
    new: list[Any]
    middle: list[Any] = field(default_factory=list)

    @staticmethod
    def between(old: list[Any], now: list[Any], head: int | None = None) -> "Splice":
        """`head` is how many items they begin with alike, if that is known."""
        head = _shared(old, now) if head is None else head
        rest = now[head:]
        sizes = range(min(len(old) - head, len(rest)), 0, -1)
        tail = next((n for n in sizes if old[-n] == rest[0] and old[-n:] == rest[:n]), 0)
        return Splice(head, tail, rest[tail:])

    def around_an_edit(self, old: list[Any], now: list[Any]) -> "Splice":
        """Return a shorter splice if one item was replaced, such as a prompt with a clock."""
        kept = old[self.head + 1 :]
        if self.tail or not kept or now[self.head + 1 : len(old)] != kept:
            return self
        return Splice(self.head, len(kept), now[len(old) :], [now[self.head]])

    def onto(self, old: list[Any]) -> list[Any]:
        return old[: self.head] + self.middle + old[len(old) - self.tail :] + self.new

    @property
    def length(self) -> int:
        return self.head + len(self.middle) + self.tail + len(self.new)


@dataclass(slots=True)
class Delta:
    """An exchange, less what its base already holds.

    `base` is the position of that earlier call. None means the same agent's last, which is all
    that format 1 has. `maker` is None for the policy, and in the records of 0.1.0.
    """

    agent: str
    latency: float
    attempts: int
    keys: list[str]
    changed: JsonObject
    messages: Splice
    response: JsonObject
    prompt_ids: Splice | None = None
    maker: Maker | None = None
    error: str | None = None
    dialect: Dialect = "chat"
    base: int | None = None
    cost: float | None = None


@dataclass(slots=True)
class _Whole:
    """What a delta is applied to. `prompt_ids` are the latest that this call or its bases had."""

    position: int = -1
    settings: JsonObject = field(default_factory=dict)
    messages: list[Any] = field(default_factory=list)
    prompt_ids: list[int] = field(default_factory=list)


class TreeWriter:
    """Turns exchanges into deltas. With `linear`, they are those that format 1 can hold."""

    def __init__(self, *, linear: bool = False) -> None:
        self._linear, self._count = linear, 0
        self._lasts: dict[str, _Whole] = {}
        self._tips: dict[int, _Whole] = {}
        """The calls that no later one goes on from, oldest first. They cover all the others."""

    def add(self, exchange: Exchange) -> Delta:
        dialect, last = DIALECTS[exchange.dialect], self._lasts.get(exchange.agent, _Whole())
        settings, response = dict(exchange.request), exchange.response
        keys, given = list(settings), settings.pop(dialect.MESSAGES)
        messages = [given] if isinstance(given, str) else list(given)
        base, head = last, _shared(last.messages, messages)
        if not self._linear and len(self._tips) > (last.position in self._tips):
            base, head = self._nearest(messages, last, head)
        known = base.settings
        changed = {k: v for k, v in settings.items() if k not in known or known[k] != v}
        splice = Splice.between(base.messages, messages, head)
        if not self._linear:
            splice = splice.around_an_edit(base.messages, messages)
        delta = Delta(
            exchange.agent, exchange.latency, exchange.attempts, keys, changed, splice, response
        )
        delta.maker = (
            None if (exchange.agent, exchange.maker) == (POLICY, "player") else exchange.maker
        )
        delta.error, delta.dialect, delta.cost = exchange.error, exchange.dialect, exchange.cost
        delta.base = None if base is last else base.position
        whole = _Whole(self._count, settings, messages, base.prompt_ids)
        if isinstance(ids := response.get(dialect.PROMPT_IDS), list):
            delta.prompt_ids, whole.prompt_ids = Splice.between(base.prompt_ids, ids), ids
            delta.response = response | {dialect.PROMPT_IDS: None}
        if splice.head == len(base.messages) or splice.tail:  # It goes on, or its window moved.
            self._tips.pop(base.position, None)
        if len(self._tips) >= _MOST_TIPS:
            del self._tips[next(iter(self._tips))]
        self._lasts[exchange.agent] = self._tips[whole.position] = whole
        self._count += 1
        return delta

    def _nearest(self, messages: list[Any], best: _Whole, most: int) -> tuple[_Whole, int]:
        """Return the call that shares the most messages, and how many, given the best so far."""
        for tip in reversed(self._tips.values()):
            # Most are ruled out by the one message that would take them past the best.
            may_win = most < min(len(tip.messages), len(messages))
            if may_win and tip.messages[most] == messages[most]:
                shared = _shared(tip.messages, messages)
                best, most = (tip, shared) if shared > most else (best, most)
        return best, most


class TreeReader:
    """Turns deltas back into exchanges, each with its `parent`."""

    def __init__(self) -> None:
        self._deltas: list[Delta] = []
        self._bases: list[int] = []
        self._parents: list[int | None] = []
        self._lasts: dict[str, int] = {}
        self._kept: dict[int, _Whole] = {}
        self._items = 0

    def add(self, delta: Delta) -> Exchange:
        position = len(self._deltas)
        base = self._lasts.get(delta.agent, -1) if delta.base is None else delta.base
        if not -1 <= base < position:
            raise ValueError("a model call names a base that is not there")
        self._lasts[delta.agent] = position
        self._parents.append(parent := self._parent(base, delta.messages))
        self._deltas.append(delta)
        self._bases.append(base)
        maker = delta.maker or ("player" if delta.agent == POLICY else "environment")
        made = delta.latency, delta.attempts, delta.agent, maker
        rest = *made, delta.error, delta.dialect, parent, delta.cost
        self._items += delta.messages.length + (delta.prompt_ids.length if delta.prompt_ids else 0)
        if self._items <= _EAGER_ITEMS:
            return Exchange(self.request(position), self.response(position), *rest)
        later: Any = _Later(self.request, position), _Later(self.response, position)
        return _LazyExchange(later[0], later[1], *rest)

    def request(self, position: int) -> JsonObject:
        whole, delta = self._whole(position), self._deltas[position]
        # Responses also takes plain text in place of a list.
        is_text = len(whole.messages) == 1 and isinstance(whole.messages[0], str)
        given = whole.messages[0] if is_text else whole.messages
        known = whole.settings | {DIALECTS[delta.dialect].MESSAGES: given}
        return {key: known[key] for key in delta.keys}

    def response(self, position: int) -> JsonObject:
        delta = self._deltas[position]
        if not delta.prompt_ids:
            return delta.response
        return delta.response | {
            DIALECTS[delta.dialect].PROMPT_IDS: self._whole(position).prompt_ids
        }

    def _parent(self, base: int, messages: Splice) -> int | None:
        """Return the latest call, from the base up, whose messages all begin these."""
        longest = min(messages.head, messages.length - 1)
        found = base if base >= 0 else None
        while found is not None and self._deltas[found].messages.length > longest:
            found = self._parents[found]
        return found

    def _whole(self, position: int) -> _Whole:
        path = []
        while position >= 0 and position not in self._kept:
            path.append(position)
            position = self._bases[position]
        whole = self._kept.pop(position, None) or _Whole()
        self._kept[whole.position] = whole
        for position in reversed(path):
            delta = self._deltas[position]
            ids = delta.prompt_ids.onto(whole.prompt_ids) if delta.prompt_ids else whole.prompt_ids
            messages = delta.messages.onto(whole.messages)
            whole = _Whole(position, whole.settings | delta.changed, messages, ids)
        self._kept[whole.position] = whole
        if self._items > _EAGER_ITEMS:
            for oldest in [*self._kept][:-_KEPT_CALLS]:
                del self._kept[oldest]
        return whole


@dataclass(frozen=True, slots=True)
class _Later:
    build: Callable[[int], JsonObject]
    position: int


def _built_on_use(name: str) -> Any:
    slot = getattr(Exchange, name)

    def get(exchange: Exchange) -> JsonObject:
        value = slot.__get__(exchange)
        return value.build(value.position) if type(value) is _Later else value

    return property(get, slot.__set__)


class _LazyExchange(Exchange):
    """An exchange of a long episode. Held whole, they would grow with the square of the turns."""

    __slots__ = ()
    request = _built_on_use("request")
    response = _built_on_use("response")

    def __reduce__(self) -> tuple[Any, ...]:
        return Exchange, tuple(getattr(self, each.name) for each in fields(Exchange))

    def __eq__(self, other: object) -> bool:
        make, values = self.__reduce__()
        return make(*values) == other if isinstance(other, Exchange) else NotImplemented


def _shared(old: list[Any], now: list[Any]) -> int:
    """Return how many items the two lists begin with alike."""
    if now[: len(old)] == old:
        return len(old)
    return sum(1 for _ in takewhile(bool, map(eq, old, now)))
