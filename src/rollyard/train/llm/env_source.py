"""Where a trainer's episodes are played: in this process, or on a rollyard server."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.policy import Policy
from rollyard.core.record import Result, Run
from rollyard.core.seeds import Seeds
from rollyard.models.local.model import LocalModel
from rollyard.models.pool import ModelPool
from rollyard.policies.find import Role, find_roles, spec_for
from rollyard.policies.random import RandomPolicy
from rollyard.rollout.env_info import inspect_env
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.judge import Judge
from rollyard.rollout.multi_agent_session import Seating, new_session
from rollyard.rollout.remote_env import RemoteEnvRunner, RemoteSession
from rollyard.rollout.scoring import Scorer, no_use_for_judge
from rollyard.rollout.session import Session
from rollyard.runs.remote import RemoteExecutor, RemoteJob
from rollyard.taskapp.client import AsyncClient

NewSession: TypeAlias = Callable[[Result, Seating | None, int | None], Session]
"""Makes an episode, from its pending result, its seating and its limit on turns."""

TRAINING_SPLIT = "train"
USUAL_SEEDS = 10_000
"""Where there are no tasks."""


@dataclass(frozen=True)
class EnvSource:
    """The environment that a trainer plays, local or served.

    `run` has no id or policy yet. `open` holds what a batch of episodes needs, for one loop. With
    several agents, the trained model has the `seats`, and the `opponents` have the others.
    """

    run: Run
    tasks: int | None
    open: Callable[[], AbstractAsyncContextManager[NewSession]]
    scorer: Scorer | None = None
    seats: tuple[str, ...] = ()
    opponents: Mapping[str, Policy] = field(default_factory=dict)

    def seeds(self, given: str | Iterable[int] | None) -> Seeds:
        """Return the given seeds, or by default one for each task."""
        return Seeds.of(range(self.tasks or USUAL_SEEDS) if given is None else given)


async def local(
    env: str | type[Env],
    options: Mapping[str, object],
    split: str | None,
    judge: Judge | None,
    roles: Mapping[str, Role] = {},
) -> EnvSource:
    """Return a source that plays on this machine, by default on the `train` split if any."""
    found = await inspect_env(spec_for(env, options, split, None, roles))
    if split is None and found.tasks and TRAINING_SPLIT in found.tasks.splits:
        return await local(env, options, TRAINING_SPLIT, judge, roles)
    scorer, given = Scorer.of(found.spec.cls, judge), find_roles(roles, found.spec)
    if judge and not (scorer and scorer.judge):
        raise no_use_for_judge(found.spec)
    seats = tuple(each for each in found.briefings if each not in given)
    if found.briefings and not seats:
        raise UsageError("--role fills every seat, so none is left to train. Leave one out.")
    opponents = {name: policy for name, policy in given.items() if name in found.briefings}
    found = found.with_roles(RandomPolicy(), given)  # Each batch names the trained seats' policy.

    @asynccontextmanager
    async def opened() -> AsyncIterator[NewSession]:
        env_pool = EnvPool(models=ModelPool(found.roles.asked))
        try:
            for policy in opponents.values():
                await policy.open()
            yield lambda *episode: new_session(env_pool.new(found.spec), *episode)
        finally:
            await env_pool.close()
            for policy in opponents.values():
                # A local model needs no event loop, and would be loaded again for each batch.
                if not isinstance(getattr(policy, "model", None), LocalModel):
                    await policy.close()
            if judge:
                await judge.close()

    tasks = len(found.tasks) if found.tasks else None
    return EnvSource(found.run("", {}, None), tasks, opened, scorer, seats, opponents)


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

    def session(pending: Result, seating: Seating | None, max_turns: int | None) -> Session:
        config = {**options, "split": split}
        if not info["capabilities"].get("supports_turns"):  # Release 0.1.0 takes a call at a time.
            return Session(RemoteEnvRunner(client, info, config), pending, max_turns)
        config |= {"max_turns": max_turns} if max_turns else {}
        return RemoteSession(RemoteEnvRunner(client, info, config), pending, max_turns)

    @asynccontextmanager
    async def opened() -> AsyncIterator[NewSession]:
        async with client:
            yield session

    # The server has the exact record. What is kept here has the tokens, and cannot be replayed.
    return EnvSource(replace(outline.run, env_address=""), outline.count, opened)
