"""Giving each episode an environment runner, in the isolation that its environment asks for."""

import asyncio
import time
from typing import Any

from rollyard.core.ask import Answerer, Ask
from rollyard.core.controls import Senses
from rollyard.core.env import Isolation
from rollyard.core.errors import UsageError
from rollyard.core.multi_agent import MultiAgentEnv
from rollyard.core.pictures import Frame
from rollyard.core.policy import Decision
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Call, FileChanges, Step
from rollyard.envs.workspace.env import WorkspaceEnv
from rollyard.models.pool import ModelPool
from rollyard.rollout.env_runner import (
    Closing,
    EnvRunner,
    Inspection,
    LocalEnvRunner,
    Opening,
    hung,
)
from rollyard.rollout.multi_agent_runner import MultiAgentRunner
from rollyard.rollout.rpc import WorkerProcess
from rollyard.rollout.threads import InlineDispatcher, MainThreadDispatcher, ThreadDispatcher
from rollyard.rollout.workspace_runner import WorkspaceRunner
from rollyard.util import supervisor
from rollyard.util.timeouts import CallTimeout, time_limit

_NO_LIMIT = 1e9
"""A child's timeout. The parent enforces the real one; this only makes a call interruptible."""


def isolation_of(spec: EnvSpec) -> Isolation:
    """Return where its code runs: in a process, once it has frozen or crashed a worker."""
    if issubclass(spec.cls, WorkspaceEnv):
        return "thread"  # What the agent runs is in processes of its own already.
    return "process" if supervisor.restart else spec.isolation


def runner_class(spec: EnvSpec) -> type[LocalEnvRunner]:
    """Return the kind of runner that hosts this kind of environment."""
    if not issubclass(spec.cls, WorkspaceEnv):
        return MultiAgentRunner if issubclass(spec.cls, MultiAgentEnv) else LocalEnvRunner
    if issubclass(spec.cls, MultiAgentEnv):
        raise UsageError(f"{spec.name} has a workspace and several agents. Keep one of the two.")
    return WorkspaceRunner


class EnvPool:
    """A source of environment runners.

    A process whose episode ends cleanly is kept for the next, as starting one is slow.
    """

    def __init__(self, seconds: float | None = None, models: ModelPool | None = None) -> None:
        self._seconds = seconds
        self._idle: dict[WorkerProcess, float] = {}
        """The idle processes, each with the time at which it was last used."""
        self._models = models or ModelPool()

    def new(self, spec: EnvSpec) -> EnvRunner:
        """Return a runner for one episode."""
        seconds = self._seconds or spec.cls.tool_timeout
        if isolation_of(spec) == "process":
            return _ProcessEnvRunner(spec, seconds, self._idle, self._models)
        dispatcher = InlineDispatcher if isolation_of(spec) == "inline" else ThreadDispatcher
        return runner_class(spec)(spec, dispatcher, seconds, models=self._models)

    async def close(self, idle_for: float = 0.0) -> None:
        """End the processes that have had no episode for those seconds."""
        before = time.monotonic() - idle_for
        stale = [child for child, used in self._idle.items() if used <= before]
        for child in stale:
            del self._idle[child]
        await asyncio.gather(*(child.kill() for child in stale))
        if not idle_for:
            await self._models.close()


class _ProcessEnvRunner:
    """An `EnvRunner` that forwards each call to an instance in a child process."""

    answerer: Answerer

    def __init__(
        self, spec: EnvSpec, seconds: float, idle: dict[WorkerProcess, float], models: ModelPool
    ) -> None:
        self.models = models
        self._spec = spec
        self._seconds = seconds
        self._idle = idle
        self._child: WorkerProcess | None = None

    async def inspect_env(self) -> Inspection:
        await self._acquire()
        return await self._ask("the constructor", "inspect_env")

    async def open(self, seed: int, legacy: object = None) -> Opening:
        await self._acquire()
        return await self._ask("reset", "open", seed, legacy)

    async def call(self, call: Call) -> Step:
        return await self._ask(f"tool {call.tool}", "call", call)

    async def give_back(self, call: Call | None, files: FileChanges) -> None:
        await self._ask("restoring the files", "give_back", call, files)

    async def waste_turn(self) -> Step | None:
        return await self._ask("the @on_wasted_turn method", "waste_turn")

    async def bequeath(self) -> object:
        return await self._ask("bequeath", "bequeath")

    async def reply(self, text: str) -> Step:
        return await self._ask("reply", "reply", text)

    async def script(self, name: str, seed: int) -> Decision:
        return await self._ask(f"player {name}", "script", name, seed)

    async def restart_script(self) -> None:
        await self._ask("the player", "restart_script")

    async def sense(self) -> Senses:
        return await self._ask("its controls", "sense")

    async def render(self) -> Frame | None:
        return await self._ask("render", "render")

    async def snapshot(self) -> bytes | None:
        return await self._ask("snapshot", "snapshot")

    async def restore(self, snapshot: bytes) -> None:
        await self._ask("restore", "restore", snapshot)

    async def finish(self) -> Closing:
        return await self._ask("final_reward or metrics", "finish")

    async def interrupt(self) -> None:
        pass  # `close` does that, for a child that is not idle.

    async def close(self) -> None:
        if (child := self._child) is None:
            return
        try:
            if child.idle:
                await self._ask("close", "close")
        finally:
            self._child = None
            if child.idle:
                self._idle[child] = time.monotonic()
            else:
                await child.stop()

    async def _acquire(self) -> None:
        """Take an idle process or start one, and create the hosted runner in it."""
        while self._idle and not (self._child and self._child.alive):
            self._child, _ = self._idle.popitem()
        if not (self._child and self._child.alive):
            self._child = await WorkerProcess.start()
        await self._child.create(_HostedEnvRunner, self._spec)

    async def _ask(self, culprit: str, method: str, *args: object) -> Any:
        """Call a method in the child, and answer each `Ask` that it makes on the way."""
        value = await self._within_limit(culprit, "begin", method, *args)
        while isinstance(value, Ask):
            value = await self._within_limit(culprit, "resume", await self.answerer(value))
        return value

    async def _within_limit(self, culprit: str, method: str, *args: object) -> Any:
        assert self._child
        try:
            async with time_limit(self._seconds):
                return await self._child.call(method, *args)
        except CallTimeout:
            raise hung(culprit, self._seconds) from None


class _HostedEnvRunner:
    """The child's end of a `_ProcessEnvRunner`. A method that asks a model waits for the parent."""

    def __init__(self, spec: EnvSpec) -> None:
        self._runner = runner_class(spec)(spec, MainThreadDispatcher, _NO_LIMIT)
        self._runner.answerer = self._pass_on
        self._method: asyncio.Task[Any] | None = None

    async def begin(self, method: str, *args: object) -> Any:
        """Return the method's result, or its first `Ask`."""
        if self._method and self._method.cancel():  # Its model failed, or its time ran out.
            await asyncio.wait([self._method])
        self._method = asyncio.create_task(getattr(self._runner, method)(*args))
        return await self._next()

    async def resume(self, text: str) -> Any:
        """Answer the pending `Ask`, and return the method's result or its next `Ask`."""
        self._answer.set_result(text)
        return await self._next()

    async def close(self) -> None:
        await self.begin("close")

    async def _next(self) -> Any:
        assert self._method
        self._asked: asyncio.Future[Ask] = asyncio.get_running_loop().create_future()
        await asyncio.wait([self._method, self._asked], return_when=asyncio.FIRST_COMPLETED)
        return (self._asked if self._asked.done() else self._method).result()

    async def _pass_on(self, ask: Ask) -> str:
        self._answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._asked.set_result(ask)
        return await self._answer
