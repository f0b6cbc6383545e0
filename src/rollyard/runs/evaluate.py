"""The main job: play a policy in an environment, keep every episode, and report."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Unpack, get_type_hints

from rollyard.core.env import Env
from rollyard.core.errors import Fault, UsageError, first_of, needing
from rollyard.core.policy import Policy
from rollyard.core.record import Result, Run
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.policies.find import find_policy, spec_for
from rollyard.rollout.finalize import finalize
from rollyard.rollout.judge import Judge
from rollyard.runs.executor import Executor, lost, map_concurrent
from rollyard.runs.local import LocalExecutor
from rollyard.runs.options import RunOptions
from rollyard.runs.plan import Plan, resumed, still_to_do, within_file_limit
from rollyard.runs.worker import Job
from rollyard.stats.report import Report
from rollyard.stats.run_metrics import run_metrics
from rollyard.store.index import RunCounts
from rollyard.store.report_cache import keep_overview
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.writer import BatchWriter
from rollyard.util.aio import run_blocking


class Choices(RunOptions, total=False):
    """The keyword arguments of `evaluate`: a run's plain options, and those that hold objects."""

    seeds: str | Iterable[int] | None
    options: Mapping[str, object] | None
    judge: Judge | None
    ray: bool | str
    store: Store | str | os.PathLike[str] | None
    on_episode: Callable[[Result], None] | None


def evaluate(env: str | type[Env], policy: str | Policy, **choices: Unpack[Choices]) -> Report:
    """Play the episodes and return the report. It also works inside a running event loop."""
    return run_blocking(evaluate_async(env, policy, **choices))


async def evaluate_async(
    env: str | type[Env], policy: str | Policy, **choices: Unpack[Choices]
) -> Report:
    """Play the episodes on the running event loop. Cancelling it keeps those that are finished."""
    _SIGNATURE.bind(env, policy, **choices)
    spec = spec_for(env, choices.get("options") or {}, choices.get("split"), policy)
    if not isinstance(policy, str | Policy):
        raise UsageError(f"{policy!r} is not a policy's name or a Policy. Pass one of those.")
    store, seeds = Store.of(choices.get("store")), choices.get("seeds")
    chosen = find_policy(policy, spec, {}, store.episode) if isinstance(policy, str) else policy
    plan = Plan.of(choices, None if seeds is None else Seeds.of(seeds))
    executor = executor_for(spec, chosen, choices, choices.get("judge"), choices.get("ray", False))
    return await run_eval(executor, plan, store, on_episode=choices.get("on_episode"))


# So that `help` and a notebook list the choices, and an unknown one is a TypeError.
_SIGNATURE = inspect.signature(evaluate_async)
_SIGNATURE = evaluate_async.__signature__ = _SIGNATURE.replace(  # type: ignore[attr-defined]
    parameters=[
        *[*_SIGNATURE.parameters.values()][:2],
        *(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, hint in get_type_hints(Choices).items()
        ),
    ]
)


def executor_for(
    spec: EnvSpec, policy: Policy, options: RunOptions, judge: Judge | None, ray: bool | str
) -> Executor:
    """Return what plays the run here, or on Ray. `ray` may be a cluster's address."""
    spec, trials = spec.isolated(options.get("isolation")), options.get("trials")
    job = Job(spec, policy, options.get("max_turns"), options.get("tool_timeout"))
    if not ray:
        return LocalExecutor(job, judge, trials=trials)
    with needing("ray", "--ray"):
        from rollyard.runs.ray.executor import RayExecutor
    return RayExecutor(job, judge, trials, ray)


async def run_eval(
    executor: Executor,
    plan: Plan,
    store: Store,
    *,
    on_start: Callable[[Run, RunCounts], None] | None = None,
    on_episode: Callable[[Result], None] | None = None,
    given_up: Mapping[tuple[int, int], Fault] = {},
) -> Report:
    """Start a run, or go on with it. The episodes in `given_up` fail, and are not played."""
    scorer = None
    failed: list[StoredEpisode] = []

    def playable(pending: Result) -> bool:
        if fault := given_up.get((pending.seed, pending.repeat)):
            failed.append(lost(pending, fault))
        return fault is None

    async def on_result(played: StoredEpisode) -> None:
        await finalize(played, scorer, writer.add)

    async def fetch(result: Result) -> StoredEpisode:
        return store.played(result.id)

    try:
        draft = await executor.open()
        if (scorer := draft.scorer) and scorer.judge:
            await scorer.judge.open()
        wanted, episodes = plan.resolve(draft)
        run = store.update_run(wanted.id, lambda stored: resumed(stored, wanted))
        todo, unscored = still_to_do(store, run, episodes, can_score=bool(scorer))
        if draft.go_on and (last := store.latest(run.id)):
            draft.go_on(last)
        if on_start:
            on_start(run, store.tally(run.id))
        writer = BatchWriter(store, on_episode or (lambda result: None))
        began, parallel = time.perf_counter(), plan.parallel or draft.parallel
        parallel = within_file_limit(parallel, run.planned, draft.files_each)
        try:
            async with asyncio.TaskGroup() as group:
                flushing = group.create_task(writer.flush_often())
                await map_concurrent(fetch, iter(unscored), parallel, on_result)
                await executor.execute(filter(playable, todo), parallel, on_result)
                for played in failed:
                    await on_result(played)
                flushing.cancel()
        except BaseExceptionGroup as errors:
            raise first_of(errors) from None
        finally:
            await writer.flush()
            _close_run(store, run, draft.cls, time.perf_counter() - began)
        if draft.trials:
            tables = await draft.trials(run, store, parallel).tables()
            store.update_run(run.id, lambda stored: replace(stored or run, evaluation=tables))
        report = store.report(run.id)
        keep_overview(store, report)
        return report
    finally:
        await executor.close()
        if scorer and scorer.judge:
            await scorer.judge.close()
        store.close()


def _close_run(store: Store, run: Run, cls: type[Env] | None, seconds: float) -> None:
    """Store the run's metrics, and add these seconds to its wall time."""
    metrics = run_metrics(cls, store.results(run.id, by_task=True)) if cls else {}

    def closed(stored: Run | None) -> Run:
        before = stored or run
        return replace(before, wall_seconds=before.wall_seconds + seconds, metrics=metrics)

    store.update_run(run.id, closed)
