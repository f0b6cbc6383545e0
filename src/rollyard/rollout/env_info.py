"""Inspecting an environment: one instance is made before any episode, to read its metadata."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from rollyard.core.env import Env
from rollyard.core.errors import Fault, UsageError
from rollyard.core.options import recordable
from rollyard.core.policy import EnvPrompt, Policy
from rollyard.core.record import Run, Settings
from rollyard.core.source import source_hash
from rollyard.core.spec import EnvSpec
from rollyard.core.tasks import Tasks
from rollyard.envs.workspace.env import WorkspaceEnv
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.roles import Roles
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class EnvInfo:
    """What an instance tells about an environment: its resolved spec, prompt and tasks."""

    spec: EnvSpec
    briefing: EnvPrompt
    tasks: Tasks[Any] | None
    briefings: Mapping[str, EnvPrompt] = field(default_factory=dict)
    """Each agent's, if there are several."""
    roles: Roles = field(default_factory=Roles)

    def with_roles(self, policy: Policy | None, roles: Mapping[str, Policy]) -> "EnvInfo":
        """Return the environment with these roles given out, and `policy` in all other seats."""
        given = Roles.of(self.spec.name, [*self.briefings], policy, roles)
        briefing = self.briefings[given.seating.agent] if given.seating else self.briefing
        return replace(self, briefing=briefing, roles=given)

    def run(self, policy: str, policy_settings: JsonObject, max_turns: int | None) -> Run:
        """Return a run of this environment, with no id or seeds yet."""
        spec = self.spec
        settings = Settings(
            env=spec.name,
            env_version=str(spec.cls.version),
            source_hash=spec.source_hash,
            data_hash=self.tasks.digest if self.tasks else None,
            options=recordable(spec.options),
            split=spec.split,
            policy=policy,
            policy_settings=json.loads(json.dumps(policy_settings, default=str)),
            max_turns=max_turns,
            agent=self.roles.seating.agent if self.roles.seating else None,
            roles=json.loads(json.dumps(self.roles.described, default=str)),
            package=spec.package,
        )
        return Run(
            id="",
            settings=settings,
            env_address=spec.address,
            exact=bool(spec.cls.exact),
            keeps_files=issubclass(spec.cls, WorkspaceEnv),
            draws=spec.cls.render is not Env.render,
            pass_return=float(spec.cls.pass_return),
            achievements=tuple(spec.cls.achievements),
        )


async def inspect_env(spec: EnvSpec, tool_timeout: float | None = None) -> EnvInfo:
    """Make one instance, and return its metadata.

    A bad option or task file is then one error, and not a run of failed episodes.
    """
    # Generous, as a first instance may compile its rules or build an index.
    env_pool = EnvPool(10 * (tool_timeout or spec.cls.tool_timeout))
    spec = replace(spec, source_hash=source_hash(spec.cls))
    runner = env_pool.new(spec)
    try:
        briefing, tasks, briefings = await runner.inspect_env()
    except Fault as fault:
        raise UsageError(f"{spec.name} cannot be made: {fault}") from None
    finally:
        # It was never reset, so `close` may well miss what `reset` would have opened.
        with suppress(Fault):
            await runner.close()
        await env_pool.close()
    for agent, each in (briefings or {"": briefing}).items():
        if not (each.tools or each.replies):
            offers = " ".join(filter(None, (spec.name, "offers", agent)))
            raise UsageError(f"{offers} no way to act. Mark a method @tool, or define reply.")
    spec = replace(spec, data_hash=tasks.digest if tasks else None)
    return EnvInfo(spec, briefing, tasks, briefings)
