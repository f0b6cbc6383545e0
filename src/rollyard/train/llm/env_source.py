"""Where a trainer's episodes are played: in this process, or on a rollyard server."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.record import Run
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.rollout.env_info import survey
from rollyard.rollout.env_pool import Stages
from rollyard.rollout.env_runner import Stage
from rollyard.rollout.judge import Judge
from rollyard.rollout.remote_env import ServedStage
from rollyard.rollout.scoring import Scorer, no_use_for_judge
from rollyard.runs.remote import RemoteExecutor, RemoteJob
from rollyard.taskapp.client import AsyncClient

NewStage: TypeAlias = Callable[[], Stage]

TRAINING_SPLIT = "train"
USUAL_SEEDS = 10_000
"""Where there are no tasks."""


@dataclass(frozen=True)
class Ground:
    """`run` has no id or policy yet. `open` holds what a batch of episodes needs, for one loop."""

    run: Run
    tasks: int | None
    open: Callable[[], AbstractAsyncContextManager[NewStage]]
    scorer: Scorer | None = None

    def seeds(self, given: str | Iterable[int] | None) -> Seeds:
        return Seeds.of(range(self.tasks or USUAL_SEEDS) if given is None else given)


async def local(
    env: str | type[Env], options: Mapping[str, object], split: str | None, judge: Judge | None
) -> Ground:
    found = await survey(EnvSpec.of(env, options, split))
    if split is None and found.tasks and TRAINING_SPLIT in found.tasks.splits:
        return await local(env, options, TRAINING_SPLIT, judge)
    scorer = Scorer.of(found.spec.cls, judge)
    if judge and not (scorer and scorer.judge):
        raise no_use_for_judge(found.spec)

    @asynccontextmanager
    async def opened() -> AsyncIterator[NewStage]:
        stages = Stages()
        try:
            yield partial(stages.new, found.spec)
        finally:
            await stages.close()
            if judge:
                await judge.close()

    return Ground(
        found.run("", {}, None), len(found.tasks) if found.tasks else None, opened, scorer
    )


async def served(
    env: str, options: Mapping[str, object], split: str | None, client: AsyncClient
) -> Ground:
    async with client:
        info = await client.task_info(env=env)
        if "rollyard" not in info.get("capabilities", {}):
            raise UsageError(f"{client.base_url} is not a rollyard server. Use `rollyard serve`.")
        if split is None and TRAINING_SPLIT in info["dataset"]["splits"]:
            split = info["dataset"]["default_split"] or TRAINING_SPLIT
        outline = await RemoteExecutor(
            RemoteJob(env=env, options=options, split=split), client
        ).open()

    @asynccontextmanager
    async def opened() -> AsyncIterator[NewStage]:
        async with client:
            yield partial(ServedStage, client, info, {**options, "split": split})

    # The server has the exact record. What is kept here has the tokens, and cannot be replayed.
    return Ground(replace(outline.run, env_address=""), outline.count, opened)
