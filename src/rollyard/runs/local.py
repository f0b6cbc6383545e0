"""Playing a run's episodes on this machine: on the event loop, and on the other cores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rollyard.core.agent_view import paid_to
from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.model import POLICY
from rollyard.core.record import Episode, ForkPoint, Result
from rollyard.models.ledger import ANY_ROLE
from rollyard.rollout.env_info import inspect_env
from rollyard.rollout.env_pool import isolation_of
from rollyard.rollout.judge import Judge
from rollyard.rollout.programs.program import described
from rollyard.rollout.scoring import Scorer, no_use_for_judge
from rollyard.runs.distribute import distribute
from rollyard.runs.plan import WAITING_PARALLEL, RunDraft, check_counts
from rollyard.runs.trials import LocalTrials, has_evaluation
from rollyard.runs.worker import Distribute, Job, OnResult
from rollyard.util.machine import cores

_CHILD_FILES = 3
_PROGRAM_FILES = _WORKSPACE_FILES = 6


class LocalExecutor:
    """The executor that plays episodes on this machine.

    The main process starts at once. For a cheap policy, one worker process for each extra core
    joins when it is ready.
    """

    def __init__(
        self,
        job: Job,
        judge: Judge | None = None,
        *,
        scored: bool = True,
        trials: bool | None = None,
        distribute_by: Distribute | None = None,
    ) -> None:
        """`scored` is whether the environment's rubric and evaluation apply. The evaluation may
        play further `trials`; by default, only if the policy is cheap."""
        self._job, self._distribute = job, distribute_by or distribute
        self.main_role = ANY_ROLE if job.policy.cheap else POLICY
        self._scorer = Scorer.of(job.env.cls, judge) if scored else None
        self._evaluated = scored and not job.past and has_evaluation(job.env.cls)
        is_cheap = all(each.cheap for each in (job.policy, *job.given_roles.values()))
        self._trials = is_cheap if trials is None else trials
        if judge and not (self._scorer and self._scorer.judge):
            raise no_use_for_judge(job.env)

    async def open(self) -> RunDraft:
        job = self._job
        check_counts(max_turns=job.max_turns)
        if job.tool_timeout is not None and not 0 < job.tool_timeout < 1e9:
            raise UsageError(f"tool_timeout is {job.tool_timeout}. Give seconds, above 0.")
        program, program_hash = described(job.program) if job.program else (None, None)
        found = await inspect_env(job.env, job.tool_timeout)
        found = found.with_roles(job.policy, job.given_roles)
        if (seating := found.roles.seating) and seating.agent in job.given_roles:
            if job.program:
                raise UsageError("--role fills every seat, so the program has none. Leave one out.")
            job = replace(job, policy=job.given_roles[seating.agent])
        if job.past and seating:
            job = replace(job, past=paid_to(job.past, seating.agent))
        job = replace(job, roles=found.roles)
        inherits = job.env.cls.inherit is not Env.inherit and not job.past
        self._job = replace(job, env=found.spec, carries=inherits and found.spec.build().carries)
        for policy in job.policies:
            await policy.open()
        run = found.run(job.policy.name, job.policy.settings(), job.max_turns)
        scorer = self._scorer
        scoring = scorer.settings() if scorer else None
        settings = replace(run.settings, scoring=scoring, fork=_fork_point(job.past))
        settings = replace(settings, program=program, program_hash=program_hash, limits=job.limits)
        settings = replace(settings, instructions=job.instructions)
        # Two a core, so that a worker has its next episode at hand when it finishes one.
        waits = not job.cheap or isolation_of(job.env) == "thread" or bool(scorer and scorer.judge)
        parallel = max(WAITING_PARALLEL if waits else 0, 2 * cores())
        tasks = len(found.tasks) if found.tasks else None
        run, count = replace(run, settings=settings), tasks or job.env.cls.default_count
        trials = (
            partial(LocalTrials, self._job, self._distribute, self._trials)
            if self._evaluated
            else None
        )
        go_on = self._go_on if self._job.carries else None
        files = sum(not each.cheap for each in job.policies) + _CHILD_FILES * (
            isolation_of(job.env) == "process"
        )
        files += _WORKSPACE_FILES * run.keeps_files
        files += _PROGRAM_FILES * bool(job.program)
        return RunDraft(
            run, count, parallel, job.env.cls, scorer, trials=trials, go_on=go_on, files_each=files
        )

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        await self._distribute(self._job, todo, 1 if self._job.carries else parallel, on_result)

    async def close(self) -> None:
        for policy in self._job.policies:
            await policy.close()

    def _go_on(self, last: Episode) -> None:
        """Carry over from the last scored episode of a resumed run."""
        self._job = replace(self._job, legacy=last.bequeathed)


def _fork_point(past: Episode | None) -> ForkPoint | None:
    if past is None:
        return None
    return ForkPoint(past.result.id, len(past.turns), sum(turn.reward for turn in past.turns))
