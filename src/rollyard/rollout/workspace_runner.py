"""The runner of a `WorkspaceEnv`. It owns the workspace, and keeps each turn's file changes."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rollyard.core.errors import FatalFault, Fault
from rollyard.core.source import state_hash
from rollyard.core.step import Call, FileChanges, Step
from rollyard.envs.workspace.env import OWN_TOOLS, WorkspaceEnv
from rollyard.rollout.env_runner import Closing, Inspection, LocalEnvRunner, Opening
from rollyard.rollout.threads import ThreadDispatcher
from rollyard.sandbox.workspace.shell import Shell

BROKE_VERIFIER = "broke_verifier"
_OF_SCORING = ("no_reward", "hook_error", "bad_reward")


class WorkspaceRunner(LocalEnvRunner):
    """An `EnvRunner` whose turns can be given back from the record, and are then not run again."""

    _env: WorkspaceEnv

    @property
    def env(self) -> WorkspaceEnv:
        return self._env

    async def inspect_env(self) -> Inspection:
        found = await super().inspect_env()
        await self._work("before_run", self._env.before_run)
        return found

    async def open(self, seed: int, legacy: object = None) -> Opening:
        opening = await super().open(seed, legacy)
        self._opened_with, history = (seed, opening.inherited), self._env.file_history
        await self._work(
            "starting the workspace", lambda: history.note_reset(state_hash(self._env))
        )
        return opening

    async def call(self, call: Call) -> Step:
        step = await super().call(call)
        step.files = await self._work("keeping the files", self._env.file_history.record)
        return step

    async def give_back(self, call: Call | None, files: FileChanges) -> None:
        self._env.file_history.check(files)
        # An author's own tool may also change the instance, which only running it can do.
        if call and not self._is_stock(call.tool):
            await super().call(call)
            self._env.file_history.discard()
        await self._work("restoring the files", partial(self._env.file_history.give_back, files))

    async def program_shell(self) -> tuple[Shell, socket.socket]:
        """Return a shell for an agent program, and a socket that listens where it can connect."""
        return await self._work("starting the program", lambda: self._env.workspace.program_shell())

    async def finish(self) -> Closing:
        """Score the files. If that fails, and works on untouched ones, the agent broke it."""
        history = self._env.file_history
        files = await self._work("keeping the files", history.record)
        try:
            return replace(await self._score(), files=files)
        except Fault as fault:
            is_the_models = isinstance(fault, FatalFault) or fault in self._model_faults
            if is_the_models or self._hung or fault.cause not in _OF_SCORING:
                raise
            if not await self._scores_untouched():
                raise _also_untouched(fault) from None
            return Closing(0.0, {}, {"verifier": fault.message}, files, (BROKE_VERIFIER,))

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._destroy()

    async def interrupt(self) -> None:
        self._destroy()
        await super().interrupt()

    def _is_stock(self, name: str) -> bool:
        stock = getattr(WorkspaceEnv, name) if name in OWN_TOOLS else None
        return stock is not None and getattr(type(self._env), name) is stock

    async def _scores_untouched(self) -> bool:
        """Return whether a new episode of the same seed gets a score with nothing done."""
        self._destroy()
        fresh = WorkspaceRunner(self._spec, ThreadDispatcher, self._seconds, models=self.models)
        fresh.answerer = self.answerer
        try:
            await fresh.open(*self._opened_with)
            await fresh._score()
        except FatalFault:
            raise
        except Fault:
            return False
        finally:
            fresh._destroy()
            with suppress(Fault):
                await fresh.close()
        return True

    async def _score(self) -> Closing:
        env = self._env

        def begin() -> None:
            env.workspace.begin_scoring(env.verifier_timeout, shares_rewards=env.trusts_rewards)

        await self._work("starting the verifier", begin)
        return await super().finish()

    async def _work(self, what: str, work: Callable[[], Any]) -> Any:
        return await self._run("workspace_failed", what, work)

    def _build(self) -> WorkspaceEnv:
        super()._build()
        if self._seconds is not None:
            self._seconds += self._env.longest_wait()
        return self._env

    def _release(self) -> None:
        self._destroy()
        super()._release()

    def _destroy(self) -> None:
        if env := getattr(self, "_env", None):
            env.file_history.close()


def _also_untouched(fault: Fault) -> Fault:
    remedy = "It fails with nothing done too: a verifier must give a reward for a wrong answer."
    return Fault(fault.cause, f"{fault.message.rstrip('.')}. {remedy}", fault.traceback)
