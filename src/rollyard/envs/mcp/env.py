"""An MCP server's tools, with tasks from a file: `mcp:python server.py`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, SecretStr

from rollyard.core.env import Env
from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.rubric_file import load_rubric
from rollyard.core.step import Step
from rollyard.core.tasks import Task, Tasks
from rollyard.core.tools import Tool
from rollyard.envs.mcp.client import McpClient


class Prompt(Task):
    """A row of the task file. Its other columns are kept for the rubric."""

    model_config = ConfigDict(extra="allow")

    prompt: str
    answer: str | None = None


class Mcp(Env):
    """Do the task with the tools. When it is done, reply without calling a tool."""

    version = "1"

    def __init__(
        self,
        server: str,
        tasks: Path | None = None,
        rubric: Path | None = None,
        tools: Sequence[str] = (),
        api_key: SecretStr | None = None,
        headers: Mapping[str, SecretStr] = {},
        variables: Sequence[str] = (),
        cwd: Path = Path(),
        exact: bool = False,
    ) -> None:
        """
        Args:
            server: A command that speaks MCP on stdio, or the URL of a server.
            tasks: A file with a prompt column. Its other columns are the rubric's reference.
            rubric: FILE.toml or FILE.py[:NAME]. Without one, the reply must equal the answer.
            tools: The tools to offer. By default, all.
            api_key: A bearer token for a URL.
            headers: Further headers for a URL.
            variables: The names of the environment variables that a command gets.
            cwd: The folder in which a command runs.
            exact: Whether the same calls give the same results, and are safe to make again.
        """
        if tasks is None:
            raise UsageError(
                "an MCP server has no tasks. Give a file with a prompt column, as --set tasks=FILE."
            )
        self.tasks = Tasks.load(tasks, Prompt)
        self._matches, self._offered = rubric is None, tools
        if self._matches and (task := next((t for t in self.tasks if t.answer is None), None)):
            raise UsageError(
                f"nothing can score task {task.id} of {tasks}. Give it an answer column, "
                "or give a rubric, as --set rubric=FILE."
            )
        passed = {name: _variable(name) for name in variables}
        self._client = McpClient(
            server, api_key=api_key, headers=headers, variables=passed, cwd=cwd
        )

    @classmethod
    def __rollyard_attributes__(cls, options: Mapping[str, Any]) -> dict[str, object]:
        if options["rubric"] is None:
            return {"exact": options["exact"]}
        rubric, digest = load_rubric(str(options["rubric"]))
        # In the version, so that a run is not resumed with a criterion's function edited.
        version = f"{cls.version} with rubric {digest[:8]}"
        return {"exact": options["exact"], "rubric": rubric, "version": version}

    def instructions(self) -> str:
        alone = " Give the answer alone, with no other words." * self._matches
        return f"{super().instructions()}{alone}\n\n{self._client.instructions()}".strip()

    def tools(self) -> Sequence[Tool]:
        found = {tool.written_name: tool for tool in self._client.tools()}
        if name := next((each for each in self._offered if each not in found), None):
            hint = did_you_mean(name, found)
            raise UsageError(f"the server has no tool '{name}'.{hint} It has: {', '.join(found)}.")
        return [found[name] for name in self._offered or found]

    def reset(self, seed: int) -> str:
        self._task = self.tasks.pick(seed)
        return self._task.prompt

    def reply(self, text: str) -> Step:
        if not self._matches:
            return Step("Done.", done=True)
        right = _plain(text) == _plain(self._task.answer or "")
        return Step("Right." if right else "Wrong.", reward=float(right), done=True)

    def reference(self) -> object:
        return self._task.model_dump(exclude={"id", "split", "prompt"}, exclude_unset=True) or None

    def close(self) -> None:
        self._client.close()


def _variable(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise UsageError("variables takes names, and no values. Export each one, and name it.")
    if name not in os.environ:
        raise UsageError(f"{name} is not set, so the server cannot be given it. Export it.")
    return os.environ[name]


def _plain(answer: str) -> str:
    return answer.strip().removesuffix(".").casefold()
