"""Planning a run's episodes, and checking whether it may resume one in the store."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice

from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.options import parse_options, recordable
from rollyard.core.record import Episode, Result, Run, Settings, Shaping
from rollyard.core.run_ids import check_run_id, new_run_id
from rollyard.core.seeds import MAX_EPISODES, Seeds
from rollyard.models.ledger import Terms
from rollyard.rollout.scoring import Scorer
from rollyard.runs.accounts import terms_of
from rollyard.runs.options import RunOptions
from rollyard.runs.trials import LocalTrials
from rollyard.stats.run_metrics import builtin_class
from rollyard.store.store import Store
from rollyard.util.json import JsonObject
from rollyard.util.machine import allow_many_files

log = logging.getLogger(__name__)

DEFAULT_COUNT = Env.default_count
WAITING_PARALLEL = 32
"""How many episodes are played at once, by default, if they may spend their time waiting."""
MAX_PARALLEL = 4096

_SPARE_FILES = 64
_NEW_RUN = "choose a new --run-id"


@dataclass(frozen=True, slots=True)
class RunDraft:
    """What an executor would play: a run with no id or seeds yet, and the defaults for it."""

    run: Run
    count: int | None
    parallel: int
    cls: type[Env] | None
    scorer: Scorer | None = None
    episodes: Sequence[tuple[int, int]] | None = None
    """Each one's seed and repeat, if they are given and not the plan's to choose."""
    trials: Callable[[Run, Store, int, Callable[[int], None]], LocalTrials] | None = None
    go_on: Callable[[Episode], None] | None = None
    """Set if episodes carry over. A resumed run hands it the last one that was scored."""
    files_each: int = 1
    """How many sockets and pipes an episode holds open in this process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """Which episodes to play, whoever plays them. With no seeds, each task is played once."""

    seeds: Seeds | None = None
    repeats: int = 1
    parallel: int | None = None
    run_id: str | None = None
    shaping: Shaping | None = None
    terms: Terms = field(default_factory=Terms)
    remedy: str = _NEW_RUN
    """What to do, other than restore them, if the run was made with other settings."""

    @staticmethod
    def of(options: RunOptions, seeds: Seeds | None, shaping: Shaping | None = None) -> "Plan":
        repeats = options.get("repeats")
        return Plan(
            seeds=seeds,
            repeats=1 if repeats is None else repeats,
            parallel=options.get("parallel"),
            run_id=options.get("run_id"),
            shaping=shaping,
            terms=terms_of(options),
        )

    def __post_init__(self) -> None:
        check_counts(repeats=self.repeats, parallel=self.parallel)
        if self.parallel and self.parallel > MAX_PARALLEL:
            raise UsageError(f"parallel is {self.parallel}. It may be at most {MAX_PARALLEL}.")
        if self.run_id is not None:
            check_run_id(self.run_id)

    def resolve(self, draft: RunDraft) -> tuple[Run, Iterable[tuple[int, int]]]:
        """Return the run, and the seed and repeat of each of its episodes."""
        if draft.episodes is not None:
            settings = replace(draft.run.settings, api=self.terms.api or draft.run.settings.api)
            run = replace(draft.run, id=self.run_id or "", settings=settings)
            return replace(run, planned=len(draft.episodes)), draft.episodes
        seeds = self.seeds or Seeds.of(range(draft.count or DEFAULT_COUNT))
        planned, run = len(seeds) * self.repeats, draft.run
        if planned > MAX_EPISODES:
            raise UsageError(f"a run holds at most {MAX_EPISODES:,} episodes. Use fewer repeats.")
        run_id = self.run_id or new_run_id(run.settings.env)
        settings = replace(
            run.settings,
            seeds=str(seeds),
            repeats=self.repeats,
            shaping=self.shaping,
            api=self.terms.api,
        )
        episodes = ((seed, repeat) for seed in seeds for repeat in range(self.repeats))
        return replace(run, id=run_id, settings=settings, planned=planned), episodes


def within_file_limit(parallel: int, episodes: int, files_each: int) -> int:
    """Return how many episodes can be played at once. No result depends on it."""
    most = max((allow_many_files() - _SPARE_FILES) // max(files_each, 1), 1)
    if not files_each or min(parallel, episodes) <= most:
        return parallel
    log.warning("Playing %d episodes at once, as `ulimit -n` allows no more open files.", most)
    return most


def check_counts(**counts: int | None) -> None:
    """Raise `UsageError` unless each value is None or a whole number from 1."""
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise UsageError(f"{name} is {count!r}. It must be a whole number, 1 or more.")


def resumed(
    stored: Run | None, wanted: Run, *, in_order: bool = False, remedy: str = _NEW_RUN
) -> Run:
    """Return the run to play: `wanted` if it is new, or the stored one if their settings match.

    That may grow by more seeds or repeats. If its episodes go `in_order`, only at its end.
    """
    if stored is None:
        return wanted
    before, now = _as_today(stored, wanted), wanted.settings
    if grows := _grows(before, now, in_order):
        before = replace(before, seeds=now.seeds, repeats=now.repeats)
    if listed := "; ".join(changes(before, now)):
        shrinks = (before.seeds, before.repeats) != (now.seeds, now.repeats)
        rule = "at its end, as its episodes carry over" if in_order else "by seeds and repeats"
        raise UsageError(
            f"run '{stored.id}' was made with other settings: {listed}. "
            + f"A run can only grow {rule}. " * shrinks
            + f"Restore them to resume it, or {remedy}."
        )
    if grows:
        settings = replace(stored.settings, seeds=now.seeds, repeats=now.repeats)
        stored = replace(stored, settings=settings, planned=wanted.planned)
    # The environment's metrics are of the episodes so far, and are worked out again at the end.
    return replace(stored, metrics={}, evaluation=())


def _grows(before: Settings, now: Settings, in_order: bool) -> bool:
    """Return whether the new settings keep every episode of the old."""
    if before.seeds == now.seeds and before.repeats == now.repeats:
        return True
    if not (before.seeds and now.seeds and before.repeats <= now.repeats):
        return False
    old, new = Seeds.of(before.seeds), Seeds.of(now.seeds)
    if in_order:
        is_start = [*old] == [*islice(new, len(old))]
        return is_start and (before.repeats == now.repeats or len(old) == 1)
    return {*old} <= {*new}


def _as_today(stored: Run, wanted: Run) -> Settings:
    """Return a stored run's settings as this release would have recorded them.

    A built-in environment's rules go by its version, as its source changes with each release. An
    option that it has gained since then had its default.
    """
    cls = builtin_class(wanted)
    if cls is None or stored.env_address != wanted.env_address:
        return replace(stored.settings, package=stored.settings.package or wanted.settings.package)
    defaults = recordable(parse_options(cls, wanted.settings.env, {}))
    options, source_hash = defaults | stored.settings.options, wanted.settings.source_hash
    return replace(stored.settings, options=options, source_hash=source_hash)


def still_to_do(
    store: Store, run: Run, episodes: Iterable[tuple[int, int]], *, can_score: bool
) -> tuple[Iterator[Result], list[Result]]:
    """Return a pending result for each episode to play, and the results that only need scoring."""
    done: set[tuple[int, int]] = set()
    attempts: dict[tuple[int, int], int] = {}
    unscored = []
    for result in store.results(run.id):
        if result.unscored and can_score:
            unscored.append(result)
        elif result.failure:
            attempts[result.seed, result.repeat] = result.attempt
            continue
        done.add((result.seed, result.repeat))
    pending_results = (
        Result(run_id=run.id, seed=seed, repeat=repeat, attempt=attempts.get((seed, repeat), 0) + 1)
        for seed, repeat in episodes
        if (seed, repeat) not in done
    )
    return pending_results, unscored


def changes(before: Settings, after: Settings) -> list[str]:
    """Return a phrase for each setting that differs."""
    return changed_entries(_flat(before), _flat(after))


def changed_entries(old: JsonObject, new: JsonObject) -> list[str]:
    """Return a phrase for each entry that differs between two tables of settings."""
    return [*filter(None, (_change(key, old.get(key), new.get(key)) for key in old | new))]


def differences(runs: Sequence[Run]) -> dict[str, list[object]]:
    """Return each setting that is not the same in all the runs, with its value in each."""
    flats = [_flat(run.settings) for run in runs]
    values = {key: [each.get(key) for each in flats] for flat in flats for key in flat}
    return {key: found for key, found in values.items() if found.count(found[0]) < len(found)}


def _flat(settings: Settings) -> JsonObject:
    flat = asdict(settings)
    flat |= flat.pop("limits") or {}
    for role, settings_of_role in flat.pop("roles").items():
        flat |= {f"{role}'s {name}": value for name, value in settings_of_role.items()}
    flat |= {f"option {name}": value for name, value in flat.pop("options").items()}
    return flat | {f"the policy's {k}": value for k, value in flat.pop("policy_settings").items()}


def _change(key: str, old: object, new: object) -> str | None:
    if old == new:
        return None
    if key == "scoring":
        return "the rubric or its judge has changed"
    if key == "program_hash":
        return "the program's source has changed"
    if key.endswith("_hash"):
        return f"the environment's {key.removesuffix('_hash')} has changed"
    return f"{key} was {_shown(old)}, and is now {_shown(new)}"


def _shown(value: object) -> str:
    """Return a setting in brief, and in quotes if it would not read as one value."""
    text = "unset" if value is None else str(value)[:60]
    return repr(text) if isinstance(value, str) and len(text.split()) != 1 else text
