"""The main job: play a policy in an environment, keep every episode, and report."""

import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack, get_type_hints

from rollyard.core.env import Env
from rollyard.core.errors import CostLimit, Fault, UsageError, needing
from rollyard.core.policy import Policy
from rollyard.core.record import Result, Run
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.models.ledger import EPISODE, LEDGER, Ledger
from rollyard.policies.find import Role, find_policy, find_roles, spec_for
from rollyard.rollout.finalize import finalize
from rollyard.rollout.judge import Judge
from rollyard.rollout.programs.program import Program
from rollyard.rollout.scoring import Scorer
from rollyard.runs.accounts import (
    count_outside_calls,
    new_ledger,
    resume_ledger,
    warn_of_unasked_roles,
    warn_of_unused_prices,
)
from rollyard.runs.executor import Executor, lost, map_concurrent
from rollyard.runs.local import LocalExecutor
from rollyard.runs.options import RunOptions
from rollyard.runs.plan import Plan, resumed, still_to_do, within_file_limit
from rollyard.runs.players import check_program, instructions_in, limits_of
from rollyard.runs.worker import Job
from rollyard.stats.report import Report
from rollyard.stats.run_metrics import run_metrics
from rollyard.store.index import RunCounts
from rollyard.store.ownership import owning
from rollyard.store.pending_calls import CallBatch
from rollyard.store.report_cache import keep_overview
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.writer import BatchWriter
from rollyard.util.aio import run_blocking


class Choices(RunOptions, total=False):
    """The keyword arguments of `evaluate`: a run's plain options, and those that hold objects."""

    seeds: str | Iterable[int] | None
    options: Mapping[str, object] | None
    roles: Mapping[str, Role] | None
    program: Program | None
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
    roles = choices.get("roles") or {}
    spec = spec_for(env, choices.get("options") or {}, choices.get("split"), policy, roles)
    if not isinstance(policy, str | Policy):
        raise UsageError(f"{policy!r} is not a policy's name or a Policy. Pass one of those.")
    store, seeds = Store.of(choices.get("store")), choices.get("seeds")
    chosen = find_policy(policy, spec, {}, store.episode) if isinstance(policy, str) else policy
    plan = Plan.of(choices, None if seeds is None else Seeds.of(seeds))
    judge, ray = choices.get("judge"), choices.get("ray", False)
    executor = executor_for(spec, chosen, choices, judge, ray, choices.get("program"), roles)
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
    spec: EnvSpec,
    policy: Policy,
    options: RunOptions,
    judge: Judge | None,
    ray: bool | str,
    program: Program | None = None,
    roles: Mapping[str, Role] = {},
) -> Executor:
    """Return what plays the run here, or on Ray. `ray` may be a cluster's address."""
    spec, trials = spec.isolated(options.get("isolation")), options.get("trials")
    if program is not None:
        check_program(program, policy, ray)
    job = Job(spec, policy, options.get("max_turns"), options.get("tool_timeout"))
    given = find_roles(roles, spec)
    limits = limits_of(options, (policy, *given.values()))
    job = replace(job, program=program, limits=limits, given_roles=given)
    job = replace(job, instructions=instructions_in(options.get("instructions")))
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
    on_start: Callable[[Run, RunCounts, Ledger], None] | None = None,
    on_episode: Callable[[Result], None] | None = None,
    on_trials: Callable[[int], None] = lambda count: None,
    given_up: Mapping[tuple[int, int], Fault] = {},
) -> Report:
    """Start a run, or go on with it. The episodes in `given_up` fail, and are not played."""
    async with AsyncExitStack() as stack:
        stack.callback(store.close)
        stack.push_async_callback(executor.close)
        ledger = new_ledger(plan.terms, executor.main_role, store, plan.run_id)
        stack.callback(LEDGER.reset, LEDGER.set(ledger))
        stack.callback(EPISODE.reset, EPISODE.set(None))
        draft = await executor.open()
        if judge := draft.scorer and draft.scorer.judge:
            stack.push_async_callback(judge.close)
            await judge.open()
        wanted, episodes = plan.resolve(draft)
        store.create()
        stack.enter_context(owning(store.folder, wanted.id))
        run = store.update_run(
            wanted.id,
            partial(resumed, wanted=wanted, in_order=bool(draft.go_on), remedy=plan.remedy),
        )
        resume_ledger(ledger, store, run)
        todo, unscored = still_to_do(store, run, episodes, can_score=bool(draft.scorer))
        if draft.go_on and (last := store.latest(run.id)):
            draft.go_on(last)
        if on_start:
            on_start(run, store.tally(run.id), ledger)
        calls = partial(CallBatch.take, run, ledger)
        writer = BatchWriter(store, on_episode or (lambda result: None), calls)
        playing = _Playing(store, draft.scorer, ledger, writer, plays=draft.episodes is None)
        began, parallel = time.perf_counter(), plan.parallel or draft.parallel
        parallel = within_file_limit(parallel, run.planned, draft.files_each)
        try:
            async with writer.flushing():
                await playing.score_again(unscored, parallel)
                await playing.play(executor, todo, parallel, given_up)
        finally:
            _close_run(store, run, draft.cls, time.perf_counter() - began)
        if draft.trials and not playing.stopped:
            ledger.in_trials = True
            try:
                async with writer.flushing():
                    tables = await draft.trials(run, store, parallel, on_trials).tables()
                store.update_run(run.id, lambda stored: replace(stored or run, evaluation=tables))
            except CostLimit:
                playing.stopped = True
        report = store.report(run.id)
        keep_overview(store, report)
        warn_of_unused_prices(ledger.terms, report.roles)
        warn_of_unasked_roles(report)
        report.stopped = "max_cost" if playing.stopped else None
        return report


@dataclass
class _Playing:
    """Takes a run's episodes from its executor to its store, until it has spent what it may."""

    store: Store
    scorer: Scorer | None
    ledger: Ledger
    writer: BatchWriter
    plays: bool
    """False if the episodes are another run's, and are only scored."""
    stopped: bool = False
    """Whether the limit on cost has left an episode unfinished."""

    async def score_again(self, unscored: list[Result], parallel: int) -> None:
        async def fetch(result: Result) -> StoredEpisode:
            return self.store.played(result.id)

        await map_concurrent(fetch, self._affordable(unscored), parallel, self._finalize)

    async def play(
        self,
        executor: Executor,
        todo: Iterator[Result],
        parallel: int,
        given_up: Mapping[tuple[int, int], Fault],
    ) -> None:
        failed: list[StoredEpisode] = []

        def playable(pending: Result) -> bool:
            if fault := given_up.get((pending.seed, pending.repeat)):
                failed.append(lost(pending, fault))
            return fault is None

        await executor.execute(self._affordable(filter(playable, todo)), parallel, self._finalize)
        for played in failed:
            await self._finalize(played)

    def _affordable(self, episodes: Iterable[Result]) -> Iterator[Result]:
        for pending in episodes:
            self.stopped |= self.ledger.is_spent
            if self.stopped:
                return
            yield pending

    async def _finalize(self, played: StoredEpisode) -> None:
        if self.scorer and self.scorer.judge:
            self.ledger.enter(played.result)
        await finalize(played, self.scorer, self._keep)

    async def _keep(self, played: StoredEpisode) -> None:
        result = played.result
        if isinstance(played.fatal, CostLimit):
            self.stopped = True
            return
        if result.usage_by_role or result.usage.latencies:
            if self.plays:
                count_outside_calls(self.ledger, result)
            self.ledger.has_calls.discard((result.seed, result.repeat))
        await self.writer.add(played)
        if self.ledger.unpriced and not self.ledger.is_spent:
            await self.ledger.check()


def _close_run(store: Store, run: Run, cls: type[Env] | None, seconds: float) -> None:
    """Store the run's metrics, and add these seconds to its wall time."""
    metrics = run_metrics(cls, store.results(run.id, by_task=True)) if cls else {}

    def closed(stored: Run | None) -> Run:
        before = stored or run
        return replace(before, wall_seconds=before.wall_seconds + seconds, metrics=metrics)

    store.update_run(run.id, closed)
