"""The main job: play a policy in an environment, keep every episode, and report."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypedDict, Unpack

from rollyard.core.env import Env, Isolation
from rollyard.core.errors import Fault, UsageError, first_of
from rollyard.core.policy import Policy
from rollyard.core.record import Result, Run
from rollyard.core.seeds import Seeds
from rollyard.policies.find import find_policy, spec_for
from rollyard.rollout.judge import Judge
from rollyard.rollout.session import StoredEpisode
from rollyard.runs.local import Executor, executor_for, lost, map_concurrent
from rollyard.runs.plan import Plan, resumed, still_to_do, within_file_limit
from rollyard.runs.worker import Job
from rollyard.stats.report import Report
from rollyard.stats.run_metrics import run_metrics
from rollyard.store.index import RunCounts
from rollyard.store.report_cache import keep_overview
from rollyard.store.store import Store
from rollyard.store.writer import BatchWriter
from rollyard.util.aio import run_blocking


class Choices(TypedDict, total=False):
    """The keyword arguments of `evaluate`, each described in docs/api.md."""

    seeds: str | Iterable[int] | None
    repeats: int
    options: Mapping[str, object] | None
    split: str | None
    max_turns: int | None
    parallel: int | None
    tool_timeout: float | None
    isolation: Isolation | None
    judge: Judge | None
    trials: bool | None
    ray: bool | str
    run_id: str | None
    store: Store | str | os.PathLike[str] | None
    on_episode: Callable[[Result], None] | None


def evaluate(env: str | type[Env], policy: str | Policy, **choices: Unpack[Choices]) -> Report:
    """Play the episodes and wait for the report. It also works inside a running event loop."""
    return run_blocking(evaluate_async(env, policy, **choices))


async def evaluate_async(
    env: str | type[Env],
    policy: str | Policy,
    *,
    seeds: str | Iterable[int] | None = None,
    repeats: int = 1,
    options: Mapping[str, object] | None = None,
    split: str | None = None,
    max_turns: int | None = None,
    parallel: int | None = None,
    tool_timeout: float | None = None,
    isolation: Isolation | None = None,
    judge: Judge | None = None,
    trials: bool | None = None,
    ray: bool | str = False,
    run_id: str | None = None,
    store: Store | str | os.PathLike[str] | None = None,
    on_episode: Callable[[Result], None] | None = None,
) -> Report:
    """Play the episodes on the running event loop. Cancelling it keeps those that are finished."""
    spec = spec_for(env, options or {}, split, policy).isolated(isolation)
    if not isinstance(policy, str | Policy):
        raise UsageError(f"{policy!r} is not a policy's name or a Policy. Pass one of those.")
    kept = Store.of(store)
    chosen = find_policy(policy, spec, {}, kept.episode) if isinstance(policy, str) else policy
    plan = Plan(
        seeds=None if seeds is None else Seeds.of(seeds),
        repeats=repeats,
        parallel=parallel,
        run_id=run_id,
    )
    executor = executor_for(Job(spec, chosen, max_turns, tool_timeout), judge, trials, ray)
    return await run_eval(executor, plan, kept, on_episode=on_episode)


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
        if scorer:
            await scorer.score(played)
        await writer.add(played)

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
    metrics = run_metrics(cls, store.results(run.id, by_task=True)) if cls else {}

    def closed(stored: Run | None) -> Run:
        before = stored or run
        return replace(before, wall_seconds=before.wall_seconds + seconds, metrics=metrics)

    store.update_run(run.id, closed)
