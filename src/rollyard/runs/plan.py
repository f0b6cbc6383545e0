"""Settling what a run is to play, and whether it may go on from one in the store."""

import inspect
import json
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from rollyard.core.errors import UsageError
from rollyard.core.find import authors_code
from rollyard.core.json import JsonObject
from rollyard.core.options import recordable
from rollyard.core.record import Result, Run, Settings
from rollyard.core.seeds import MAX_EPISODES, Seeds
from rollyard.core.source import source_hash
from rollyard.core.spec import EnvSpec, tasks_of
from rollyard.core.version import __version__
from rollyard.runs.executor import Job
from rollyard.runs.stage import brief
from rollyard.runs.store import Store

DEFAULT_COUNT = 10

_RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True, slots=True)
class Survey:
    """What only an instance can tell about an environment."""

    tasks: int | None
    data_hash: str | None


async def survey(spec: EnvSpec) -> Survey:
    """Make one instance, so that a bad option or task file is one error and not a failed run."""
    with authors_code(f"making {spec.name}"):
        env = spec.build()
        try:
            briefing, tasks = brief(env), tasks_of(env)
        finally:
            # It was never reset, so `close` may well miss what `reset` would have opened.
            with suppress(Exception):
                if inspect.isawaitable(closing := spec.cls.close(env)):
                    await closing
    if not briefing.tools and not briefing.replies:
        raise UsageError(f"{spec.name} offers no way to act. Mark a method @tool, or define reply.")
    return Survey(len(tasks), tasks.digest) if tasks else Survey(None, None)


def new_run(job: Job, found: Survey, seeds: Seeds, repeats: int, run_id: str | None) -> Run:
    spec, now = job.env, datetime.now(UTC)
    if run_id is None:
        stem = re.sub(r"[^a-z0-9]+", "-", spec.name.lower()).strip("-")[:40] or "run"
        run_id = f"{stem}-{now:%m%d-%H%M}-{secrets.token_hex(3)}"
    if not _RUN_ID.fullmatch(run_id):
        raise UsageError(
            f"'{run_id[:120]}' cannot name a run. Use up to 100 letters, digits, '_', '.' or '-'."
        )
    if len(seeds) * repeats > MAX_EPISODES:
        raise UsageError(f"a run holds at most {MAX_EPISODES:,} episodes. Use fewer repeats.")
    settings = Settings(
        env=spec.name,
        env_version=str(spec.cls.version),
        source_hash=source_hash(spec.cls),
        data_hash=found.data_hash,
        options=recordable(spec.options),
        split=spec.split,
        policy=job.policy.name,
        policy_settings=json.loads(json.dumps(job.policy.settings(), default=str)),
        seeds=str(seeds),
        repeats=repeats,
        max_turns=job.max_turns,
    )
    return Run(
        id=run_id,
        settings=settings,
        env_address=spec.address,
        exact=spec.cls.exact,
        achievements=tuple(spec.cls.achievements),
        planned=len(seeds) * repeats,
        package_version=__version__,
        created_at=now.isoformat(timespec="seconds"),
    )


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
