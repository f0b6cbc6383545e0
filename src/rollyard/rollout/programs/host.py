"""Playing a run's episodes with a program: what all of them share."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import AsyncExitStack

from rollyard.models.gateway.gateway import Gateway
from rollyard.models.local.model import LocalModel
from rollyard.models.open import open_model
from rollyard.models.providers import PROVIDERS
from rollyard.policies.language import LanguagePolicy
from rollyard.rollout.programs.episode import ProgramEpisode
from rollyard.rollout.programs.inside import Inside
from rollyard.rollout.programs.process import Called, Command, Reaper, Running
from rollyard.rollout.programs.program import Program
from rollyard.rollout.programs.server import ProgramServer
from rollyard.rollout.session import Session
from rollyard.rollout.workspace_runner import WorkspaceRunner
from rollyard.util.redaction import remembered

_WITHHELD = {
    *(name for each in PROVIDERS.values() for name in (each.key_variable, each.url_variable)),
    *("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "GOOGLE_API_KEY", "OPENAI_API_BASE"),
    *(
        "OPENAI_ADMIN_KEY",
        "AZURE_OPENAI_API_KEY",
        "ENVIRONMENT_API_KEY",
        "ENVIRONMENT_API_KEY_ALIASES",
    ),
}
_SHORTEST_KEY = 8


class ProgramHost:
    """Starts a program for each episode, with the policy's model behind the gateway."""

    def __init__(self, program: Program, policy: LanguagePolicy) -> None:
        keys = remembered()
        self._program, self._policy, self._model = program, policy, policy.model
        settings = policy.model_settings
        if not isinstance(self._model, LocalModel):
            # In a translated request, sampling that the program chose may not suit this model.
            optional = {"temperature", "top_p"} - settings.model_dump(exclude_none=True).keys()
            keys = [*keys, *self._model.endpoint.secrets]
            self._model = open_model(settings, optional=optional)
        self._inherited = _without_keys(keys)
        self._server = ProgramServer(settings.model)
        self._reaper = Reaper(self._server.mark)
        self._opening: asyncio.Task[None] | None = None

    async def play(self, session: Session, name: str, model: LocalModel | None = None) -> None:
        """Play an episode of the environment of that name. A fault is kept in its result.

        `model` takes the place of the policy's, for this episode.
        """
        self._opening = self._opening or asyncio.create_task(self._server.open())
        await asyncio.shield(self._opening)
        limits, result = session.limits, session.result
        gateway = Gateway(
            model or self._model,
            self._policy.model_settings,
            native=self._policy.native,
            needs_usage=bool(limits and limits.max_episode_tokens),
        )
        episode = ProgramEpisode(session, gateway, name)

        async def start(prompt: str) -> Running:
            if callable(self._program):
                return Called(self._program, prompt, variables)
            runner = session.runner
            if isinstance(runner, WorkspaceRunner) and runner.env.program_inside:
                session.saved_steps = None  # It changes the files by itself, between any steps.
                episode.runs_inside = True
                shell, listener = await runner.program_shell()
                stack.push_async_callback((await self._server.also_on(listener, variables)).stop)
                return Inside(shell, self._program, prompt, variables)
            given = self._inherited | variables
            return await Command.start(self._program, prompt, given, self._reaper)

        with self._server.serving(episode) as variables, session:
            variables |= {"ROLLYARD_SEED": str(result.seed), "ROLLYARD_REPEAT": str(result.repeat)}
            async with AsyncExitStack() as stack:
                await episode.play(start)

    async def close(self) -> None:
        if self._opening:
            await self._opening
            await self._server.close()
        self._reaper.close()
        if self._model is not self._policy.model:
            await self._model.close()


def _without_keys(keys: Iterable[str]) -> dict[str, str]:
    """Return this process's variables, less each that is a model's key or holds one."""
    known = {*keys, *(os.environ.get(name, "").strip() for name in _WITHHELD if "KEY" in name)}
    hidden = [key for key in known if len(key) >= _SHORTEST_KEY]
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in _WITHHELD and not any(key in value for key in hidden)
    }
    direct = ",".join(filter(None, (kept.get("no_proxy") or kept.get("NO_PROXY"), "127.0.0.1")))
    return kept | {"no_proxy": direct, "NO_PROXY": direct}
