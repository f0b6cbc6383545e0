"""Making one instance before any episode, to learn what only an instance can tell."""

import inspect
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rollyard.core.errors import UsageError
from rollyard.core.find import authors_code
from rollyard.core.json import JsonObject
from rollyard.core.options import recordable
from rollyard.core.policy import Briefing
from rollyard.core.record import Run, Settings
from rollyard.core.source import source_hash
from rollyard.core.spec import EnvSpec, tasks_of
from rollyard.core.tasks import Tasks
from rollyard.runs.stage import brief


@dataclass(frozen=True, slots=True)
class Survey:
    spec: EnvSpec
    briefing: Briefing
    tasks: Tasks[Any] | None
    source_hash: str

    def run(self, policy: str, policy_settings: JsonObject, max_turns: int | None) -> Run:
        """A run of this environment, with no id or seeds yet."""
        spec = self.spec
        settings = Settings(
            env=spec.name,
            env_version=str(spec.cls.version),
            source_hash=self.source_hash,
            data_hash=self.tasks.digest if self.tasks else None,
            options=recordable(spec.options),
            split=spec.split,
            policy=policy,
            policy_settings=json.loads(json.dumps(policy_settings, default=str)),
            max_turns=max_turns,
        )
        return Run(
            id="",
            settings=settings,
            env_address=spec.address,
            exact=spec.cls.exact,
            achievements=tuple(spec.cls.achievements),
        )


async def survey(spec: EnvSpec) -> Survey:
    """A bad option or task file is then one error, and not a run of failed episodes."""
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
    return Survey(spec, briefing, tasks, source_hash(spec.cls))
