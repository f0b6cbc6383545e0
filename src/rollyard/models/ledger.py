"""A run's account of its model calls: what they cost, and the answers of unfinished episodes."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from pydantic import TypeAdapter
from pydantic_core import to_json

from rollyard.core.errors import CostLimit, FatalFault
from rollyard.core.model import JUDGE, POLICY, RUBRIC_JUDGE, Dialect, Maker
from rollyard.core.record import Result
from rollyard.core.usage import Price
from rollyard.models.encoding import Form
from rollyard.util.json import JsonObject

EpisodeKey: TypeAlias = tuple[int, int]
"""An episode's seed and repeat."""

ANY_ROLE = ""
"""Stands for the role of a price that names none."""
TRIAL = -1
"""Stands for the repeat of the further episodes of an environment's own evaluation."""
_STEP = "step"


@dataclass(slots=True)
class SavedCall:
    """A completed call, less its request, which a resumed episode makes again."""

    digest: str
    maker: Maker
    role: str
    """The one whose price it has."""
    response: JsonObject
    latency: float
    attempts: int
    form: Form
    cost: float | None


_SAVED_CALL, _FORM = TypeAdapter(SavedCall), TypeAdapter(Form)
read_saved_call = _SAVED_CALL.validate_json


@lru_cache(maxsize=64)
def _form_json(form: Form) -> JsonObject:
    return _FORM.dump_python(form, mode="json", exclude_defaults=True)


class Entry(NamedTuple):
    """A call on its way to the store: its episode, its JSON, and what the run's totals need."""

    episode: EpisodeKey
    call: bytes
    role: str
    cost: float | None
    dropped: frozenset[str]


@dataclass(frozen=True, slots=True)
class Terms:
    """What a run says about all its model calls."""

    api: Dialect | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    max_cost: float | None = None
    needs_prices: bool = False
    """Whether an episode's cost is limited, so that each call's must be known."""

    def price(self, role: str) -> Price | None:
        named = (self.prices.get(name) for name in (role, JUDGE if role == RUBRIC_JUDGE else role))
        return next(filter(None, named), None) or self.prices.get(ANY_ROLE)


@dataclass
class Ledger:
    """The account of a run that is under way.

    `spent` is the known cost of all its calls so far, also of those before it was resumed.
    `dropped` has, by role, the fields that a server refused. `unsaved` waits for the store.
    """

    terms: Terms = field(default_factory=Terms)
    spent: float = 0.0
    dropped: dict[str, frozenset[str]] = field(default_factory=dict)
    has_calls: set[EpisodeKey] = field(default_factory=set)
    """The episodes for which `load` may have something."""
    load: Callable[[EpisodeKey], Iterable[bytes]] = lambda episode: ()
    unsaved: list[Entry] = field(default_factory=list)
    roles: set[str] = field(default_factory=set)
    unpriced: set[str] = field(default_factory=set)
    """The roles that have made a call whose cost is not known."""
    in_trials: bool = False

    def enter(self, episode: Result) -> None:
        """Count the present task's model calls as this episode's."""
        key = self.key_of(episode)
        EPISODE.set(EpisodeCalls(self, key, key in self.has_calls))

    def saved_calls(self, episode: EpisodeKey) -> Iterator[SavedCall]:
        return map(read_saved_call, self.load(episode))

    def key_of(self, episode: Result) -> EpisodeKey:
        return episode.seed, TRIAL if self.in_trials else episode.repeat

    def add(self, entry: Entry) -> None:
        self.unsaved.append(entry)
        self.has_calls.add(entry.episode)
        self.roles.add(entry.role)
        self.spent += entry.cost or 0.0
        if entry.cost is None:
            self.unpriced.add(entry.role)
        if entry.dropped:
            self.drop(entry.role, entry.dropped)

    def drop(self, role: str, names: Iterable[str]) -> None:
        self.dropped[role] = self.dropped.get(role, frozenset()).union(names)

    @property
    def is_spent(self) -> bool:
        return self.terms.max_cost is not None and self.spent >= self.terms.max_cost

    async def check(self) -> None:
        """Raise `CostLimit` if no more may be spent."""
        if (most := self.terms.max_cost) is None:
            return
        if self.is_spent:
            raise CostLimit("max_cost", f"the run has reached its --max-cost of ${most:g}.")
        if self.unpriced:
            raise FatalFault(
                "unknown_usage",
                f"a call of the {min(self.unpriced)} came with no usage or no price, so "
                "--max-cost cannot be kept. Leave that out to go on.",
            )


class Waits:
    """The time in which any of an episode's calls waited for a rate limit or an outage."""

    def __init__(self) -> None:
        self._seconds, self._open, self._since = 0.0, 0, 0.0

    @property
    def seconds(self) -> float:
        return self._seconds + (time.perf_counter() - self._since if self._open else 0.0)

    def add(self, seconds: float) -> None:
        self._seconds += seconds

    def __enter__(self) -> None:
        self._seconds, self._since, self._open = self.seconds, time.perf_counter(), self._open + 1

    def __exit__(self, *exception: object) -> None:
        self._seconds, self._since, self._open = self.seconds, time.perf_counter(), self._open - 1


class EpisodeCalls:
    """One episode's part of a ledger."""

    def __init__(self, ledger: Ledger, key: EpisodeKey, has_calls: bool) -> None:
        self.ledger, self.key = ledger, key
        self.waits = Waits()
        self._saved: dict[str, deque[SavedCall]] | None = None if has_calls else {}

    def take(self, digest: str) -> SavedCall | None:
        """Return the answer that this request had before the run stopped, once for each time."""
        answers = self._loaded().get(digest)
        return answers.popleft() if answers else None

    def steps(self) -> list[object]:
        """Return what `keep_step` was given before the run stopped."""
        return [each.response[_STEP] for each in self._loaded().get(_STEP, ())]

    def keep_step(self, step: object) -> None:
        """Keep what came of a workspace's command, as JSON, in order with the model calls."""
        saved = SavedCall(_STEP, "player", POLICY, {_STEP: step}, 0.0, 1, Form(), 0.0)
        self.keep(saved, POLICY, frozenset())

    def _loaded(self) -> dict[str, deque[SavedCall]]:
        if self._saved is None:
            self._saved = defaultdict(deque)
            for call in self.ledger.saved_calls(self.key):
                self._saved[call.digest].append(call)
        return self._saved

    def keep(self, call: SavedCall, role: str, dropped: frozenset[str]) -> None:
        fields = {name: getattr(call, name) for name in call.__slots__}
        encoded = to_json(fields | {"form": _form_json(call.form)})
        self.ledger.add(Entry(self.key, encoded, role, call.cost, dropped))


LEDGER: ContextVar[Ledger | None] = ContextVar("ledger", default=None)
"""The present run's. A server has none, as its episodes are never resumed."""
EPISODE: ContextVar[EpisodeCalls | None] = ContextVar("episode_calls", default=None)


def enter_episode(episode: Result) -> None:
    if ledger := LEDGER.get():
        ledger.enter(episode)


def flag_for(role: str) -> str:
    """Return how a role's price is given on the command line."""
    named = {POLICY: "", RUBRIC_JUDGE: f"{JUDGE}="}.get(role, f"{role}=")
    return f"--price {named}IN/OUT"
