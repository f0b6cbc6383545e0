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
from rollyard.rollout.env_info import inspect_env
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.env_runner import EnvRunner
from rollyard.rollout.judge import Judge
from rollyard.rollout.remote_env import RemoteEnvRunner
from rollyard.rollout.scoring import Scorer, no_use_for_judge
from rollyard.runs.remote import RemoteExecutor, RemoteJob
from rollyard.taskapp.client import AsyncClient

NewRunner: TypeAlias = Callable[[], EnvRunner]

TRAINING_SPLIT = "train"
USUAL_SEEDS = 10_000
"""Where there are no tasks."""


@dataclass(frozen=True)
class EnvSource:
    """The environment that a trainer plays, local or served.

    `run` has no id or policy yet. `open` holds what a batch of episodes needs, for one loop.
    """

    run: Run
    tasks: int | None
    open: Callable[[], AbstractAsyncContextManager[NewRunner]]
    scorer: Scorer | None = None

    def seeds(self, given: str | Iterable[int] | None) -> Seeds:
        """Return the given seeds, or by default one for each task."""
        return Seeds.of(range(self.tasks or USUAL_SEEDS) if given is None else given)


async def local(
    env: str | type[Env], options: Mapping[str, object], split: str | None, judge: Judge | None
) -> EnvSource:
    """Return a source that plays on this machine, by default on the `train` split if any."""
    found = await inspect_env(EnvSpec.of(env, options, split))
    if found.briefings:
        raise UsageError(
            f"{found.spec.name} has several agents. To train one, fill the other seats with "
            "`rollyard serve --role`, and give --base-url."
        )
    if split is None and found.tasks and TRAINING_SPLIT in found.tasks.splits:
        return await local(env, options, TRAINING_SPLIT, judge)
    scorer = Scorer.of(found.spec.cls, judge)
    if judge and not (scorer and scorer.judge):
        raise no_use_for_judge(found.spec)

    @asynccontextmanager
    async def opened() -> AsyncIterator[NewRunner]:
        env_pool = EnvPool()
        try:
            yield partial(env_pool.new, found.spec)
        finally:
            await env_pool.close()
            if judge:
                await judge.close()

    return EnvSource(
        found.run("", {}, None), len(found.tasks) if found.tasks else None, opened, scorer
    )


async def served(
    env: str, options: Mapping[str, object], split: str | None, client: AsyncClient
) -> EnvSource:
    """Return a source that plays on a rollyard server."""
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
    async def opened() -> AsyncIterator[NewRunner]:
        async with client:
            yield partial(RemoteEnvRunner, client, info, {**options, "split": split})

    # The server has the exact record. What is kept here has the tokens, and cannot be replayed.
    return EnvSource(replace(outline.run, env_address=""), outline.count, opened)
