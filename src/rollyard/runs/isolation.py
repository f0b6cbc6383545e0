"""Giving each episode a stage, in the isolation that its environment asks for."""

import asyncio
import time
from typing import Any

from rollyard.core.ask import Ask
from rollyard.core.controls import Senses
from rollyard.core.pictures import Frame
from rollyard.core.policy import Briefing, Decision
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Call, Step
from rollyard.core.tasks import Tasks
from rollyard.runs.cast import Cast
from rollyard.runs.child import Child
from rollyard.runs.patience import Overdue, patience
from rollyard.runs.runners import InlineRunner, ThreadRunner
from rollyard.runs.stage import Closing, LocalStage, Opening, Stage, hung


class Stages:
    """A process that ends an episode in good order is kept for another: starting one is slow."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds
        self._idle: dict[Child, float] = {}
        """Each with the time at which it was last used."""
        self._cast = Cast()

    def new(self, spec: EnvSpec) -> Stage:
        seconds = self._seconds or spec.cls.tool_timeout
        if spec.cls.isolation == "process":
            return _ProcessStage(spec, seconds, self._idle, self._cast)
        runner = InlineRunner if spec.cls.isolation == "inline" else ThreadRunner
        return LocalStage(spec, runner, seconds, cast=self._cast)

    async def close(self, idle_for: float = 0.0) -> None:
        """End the processes that have had no episode for those seconds."""
        before = time.monotonic() - idle_for
        stale = [child for child, used in self._idle.items() if used <= before]
        for child in stale:
            del self._idle[child]
        await asyncio.gather(*(child.kill() for child in stale))
        if not idle_for:
            await self._cast.close()


class _ProcessStage:
    def __init__(self, spec: EnvSpec, seconds: float, idle: dict[Child, float], cast: Cast) -> None:
        self.cast = cast
        self._spec = spec
        self._seconds = seconds
        self._idle = idle
        self._child: Child | None = None

    async def survey(self) -> tuple[Briefing, Tasks[Any] | None]:
        await self._hire()
        return await self._ask("the constructor", "survey")

    async def open(self, seed: int, legacy: object = None) -> Opening:
        await self._hire()
        return await self._ask("reset", "open", seed, legacy)

    async def call(self, call: Call) -> Step | Ask:
        return await self._ask(f"tool {call.tool}", "call", call)

    async def answer(self, text: str) -> Step | Ask:
        return await self._ask("the tool that asked", "answer", text)

    async def bequeath(self) -> object:
        return await self._ask("bequeath", "bequeath")

    async def reply(self, text: str) -> Step | Ask:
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
                await child.kill()

    async def _hire(self) -> None:
        while self._idle and not (self._child and self._child.alive):
            self._child, _ = self._idle.popitem()
        if not (self._child and self._child.alive):
            self._child = await Child.start()
        await self._child.create(LocalStage, self._spec, ThreadRunner, None)

    async def _ask(self, culprit: str, method: str, *args: object) -> Any:
        assert self._child
        try:
            async with patience(self._seconds):
                return await self._child.call(method, *args)
        except Overdue:
            raise hung(culprit, self._seconds) from None
