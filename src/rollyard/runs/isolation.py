"""Giving each episode a stage, in the isolation that its environment asks for."""

import asyncio
from typing import Any

from rollyard.core.pictures import Frame
from rollyard.core.policy import Decision
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Call, Step
from rollyard.runs.child import Child
from rollyard.runs.runners import InlineRunner, ThreadRunner
from rollyard.runs.stage import Closing, LocalStage, Opening, Stage, hung


class Stages:
    """A process that ends an episode in good order is kept for another: starting one is slow."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds
        self._idle: list[Child] = []

    def new(self, spec: EnvSpec) -> Stage:
        seconds = self._seconds or spec.cls.tool_timeout
        if spec.cls.isolation == "process":
            return _ProcessStage(spec, seconds, self._idle)
        runner = InlineRunner if spec.cls.isolation == "inline" else ThreadRunner
        return LocalStage(spec, runner, seconds)

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(child.kill() for child in idle))


class _ProcessStage:
    def __init__(self, spec: EnvSpec, seconds: float, idle: list[Child]) -> None:
        self._spec = spec
        self._seconds = seconds
        self._idle = idle
        self._child: Child | None = None

    async def open(self, seed: int) -> Opening:
        idle = self._idle
        idle[:] = [child for child in idle if child.alive]
        self._child = idle.pop() if idle else await Child.start()
        await self._child.create(LocalStage, self._spec, InlineRunner, None)
        return await self._ask("reset", "open", seed)

    async def call(self, call: Call) -> Step:
        return await self._ask(f"tool {call.tool}", "call", call)

    async def reply(self, text: str) -> Step:
        return await self._ask("reply", "reply", text)

    async def script(self, name: str, seed: int) -> Decision:
        return await self._ask(f"player {name}", "script", name, seed)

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
                self._idle.append(child)
            else:
                await child.kill()

    async def _ask(self, culprit: str, method: str, *args: object) -> Any:
        assert self._child
        try:
            async with asyncio.timeout(self._seconds):
                return await self._child.call(method, *args)
        except TimeoutError:
            raise hung(culprit, self._seconds) from None
