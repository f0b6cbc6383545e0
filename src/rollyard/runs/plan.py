"""Settling what a run is to play, and whether it may go on from one in the store."""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.json import JsonObject
from rollyard.core.record import Result, Run, Settings, Shaping
from rollyard.core.seeds import MAX_EPISODES, Seeds
from rollyard.runs.store import Store

DEFAULT_COUNT = 10
MAX_PARALLEL = 4096

_RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True, slots=True)
class Outline:
    """What an executor would play: a run with no id or seeds yet, and the defaults for it."""

    run: Run
    tasks: int | None
    parallel: int
    cls: type[Env] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """Which episodes to play, whoever plays them. With no seeds, each task is played once."""

    seeds: Seeds | None = None
    repeats: int = 1
    parallel: int | None = None
    run_id: str | None = None
    shaping: Shaping | None = None

    def __post_init__(self) -> None:
        check_counts(repeats=self.repeats, parallel=self.parallel)
        if self.parallel and self.parallel > MAX_PARALLEL:
            raise UsageError(f"parallel is {self.parallel}. It may be at most {MAX_PARALLEL}.")
        if self.run_id is not None and not (
            isinstance(self.run_id, str) and _RUN_ID.fullmatch(self.run_id)
        ):
            allowed = "up to 100 letters, digits, '_', '.' or '-'"
            raise UsageError(f"{repr(self.run_id)[:120]} cannot name a run. Use {allowed}.")

    def settle(self, outline: Outline) -> tuple[Run, Seeds]:
        seeds = self.seeds or Seeds.of(range(outline.tasks or DEFAULT_COUNT))
        planned, run = len(seeds) * self.repeats, outline.run
        if planned > MAX_EPISODES:
            raise UsageError(f"a run holds at most {MAX_EPISODES:,} episodes. Use fewer repeats.")
        stamp = f"{datetime.now(UTC):%m%d-%H%M}-{secrets.token_hex(3)}"
        run_id = self.run_id or f"{as_run_id(run.settings.env.lower())[:40]}-{stamp}"
        settings = replace(
            run.settings, seeds=str(seeds), repeats=self.repeats, shaping=self.shaping
        )
        return replace(run, id=run_id, settings=settings, planned=planned), seeds


def as_run_id(text: str) -> str:
    """The nearest thing to any text that can name a run."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:90] or "run"


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise UsageError(f"{name} is {count!r}. It must be a whole number, 1 or more.")


def resumed(stored: Run | None, wanted: Run) -> Run:
    if stored is None:
        return wanted
    old, new = _flat(stored.settings), _flat(wanted.settings)
    changes = [_change(key, old.get(key), new.get(key)) for key in old | new]
    if listed := "; ".join(filter(None, changes)):
        raise UsageError(
            f"run '{stored.id}' was made with other settings: {listed}. "
            "Restore them to resume it, or choose a new --run-id."
        )
    # The environment's figures are of the episodes so far, and are worked out again at the end.
    return replace(stored, metrics={})


def still_to_play(store: Store, run: Run, seeds: Iterable[int]) -> Iterator[Result]:
    """A blank result for each episode that is missing or failed."""
    done: set[tuple[int, int]] = set()
    attempts: dict[tuple[int, int], int] = {}
    for result in store.results(run.id):
        if result.failure:
            attempts[result.seed, result.repeat] = result.attempt
        else:
            done.add((result.seed, result.repeat))
    return (
        Result(run_id=run.id, seed=seed, repeat=repeat, attempt=attempts.get((seed, repeat), 0) + 1)
        for seed in seeds
        for repeat in range(run.settings.repeats)
        if (seed, repeat) not in done
    )


def _flat(settings: Settings) -> JsonObject:
    flat = asdict(settings)
    flat |= {f"option {name}": value for name, value in flat.pop("options").items()}
    return flat | {f"the policy's {k}": value for k, value in flat.pop("policy_settings").items()}


def _change(key: str, old: object, new: object) -> str | None:
    if old == new:
        return None
    if key.endswith("_hash"):
        return f"the environment's {key.removesuffix('_hash')} has changed"
    was, now = ("unset" if each is None else str(each)[:60] for each in (old, new))
    return f"{key} was {was}, and is now {now}"
