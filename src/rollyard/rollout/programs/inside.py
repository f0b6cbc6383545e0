"""Running a program inside the episode's workspace."""

import asyncio
import math
from collections.abc import Mapping

from rollyard.rollout.programs.process import KEPT_ERRORS, MOST_OUTPUT, Exit, on_a_thread
from rollyard.sandbox.workspace.shell import Outcome, Request, Shell


class Inside:
    """A command in a workspace's shell. What it starts goes on until the workspace is destroyed."""

    def __init__(
        self, shell: Shell, command: str, prompt: str, variables: Mapping[str, str]
    ) -> None:
        self._shell, self._errors = shell, b""
        given = prompt.encode(errors="replace")
        request = Request(command, math.inf, MOST_OUTPUT, MOST_OUTPUT, variables, given, True)
        self.exited: asyncio.Future[Exit] = asyncio.create_task(self._run(request))

    async def stop(self) -> str:
        self._shell.cancelled = not self.exited.done()
        await asyncio.wait([self.exited])
        return self._errors[-KEPT_ERRORS:].decode(errors="replace")

    async def _run(self, request: Request) -> Exit:
        made = await on_a_thread(lambda: self._shell.run(request))
        assert isinstance(made, Outcome)
        self._errors = made.errors
        if made.stopped == "shell_lost":
            return Exit(-9, "")
        return Exit(made.status, made.output.decode(errors="replace"))
