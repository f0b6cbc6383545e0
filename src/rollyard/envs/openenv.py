"""Another's OpenEnv server, played over its websocket: `openenv:http://localhost:8000`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from pydantic import SecretStr

from rollyard.core.env import Env
from rollyard.core.errors import Fault, ToolError, UsageError
from rollyard.core.step import Observation, Step
from rollyard.core.tools import Tool
from rollyard.envs.mcp.results import observation_of, picture_in
from rollyard.envs.openenv_session import Session
from rollyard.mcp.reply_tool import REPLY
from rollyard.util.aio import run_blocking
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class About:
    """What a server says of itself. `tools` is empty unless its actions are calls of tools."""

    metadata: JsonObject
    action: JsonObject
    tools: list[JsonObject]
    is_rollyard: bool

    @staticmethod
    async def of(session: Session) -> "About":
        schemas, metadata, tools = await session.get("schema"), {}, []
        if not isinstance(action := schemas.get("action"), dict):
            raise session.fault("server_error", "has no action's schema. Give its base URL")
        with suppress(Fault):
            metadata = await session.get("metadata")
        # It is the caller's notes, and no part of a move.
        fields = {k: v for k, v in action.get("properties", {}).items() if k != "metadata"}
        if not fields or fields.get("type", {}).get("const") in ("call_tool", "list_tools"):
            try:
                await session.open()
                tools = await session.list_tools()
            finally:
                await session.close()
        only_text = [*schemas.get("observation", {}).get("properties", ())] == ["text"]
        return About(metadata, action | {"properties": fields}, tools, only_text and bool(tools))


class OpenEnv(Env):
    """Play the environment for the most reward."""

    version = "1"
    tool_timeout = 1e6
    """A wait for a free session is no hang. Each message has the `timeout` option's limit."""
    about: ClassVar[About]

    def __init__(
        self,
        url: str,
        api_key: SecretStr | None = None,
        reset: Mapping[str, Any] = {},
        timeout: float = 60.0,
        wait: float = 900.0,
        exact: bool = True,
    ) -> None:
        """
        Args:
            url: The server's base URL.
            api_key: A bearer token.
            reset: Further arguments for the server's reset, beside the seed.
            timeout: Seconds for each of the server's answers.
            wait: Seconds for a full server to free a session, after which the run stops.
            exact: Whether the seed and the actions alone determine an episode.
        """
        self._session = Session({"url": url, "api_key": api_key, "timeout": timeout, "wait": wait})
        self._asked, self._listed, self._told = reset, self.about.tools, None

    @classmethod
    def __rollyard_attributes__(cls, options: Mapping[str, Any]) -> dict[str, object]:
        url = options["url"]
        if not url.lower().startswith(("http://", "https://", "ws://", "wss://")):
            raise UsageError(f"{url.shown} is not a URL. Write it as http://localhost:8000.")
        if not (0 < options["timeout"] < 1e9 and options["wait"] >= 0):
            raise UsageError("timeout or wait is out of range. Give seconds, above 0.")
        try:
            about = run_blocking(About.of(Session(options)))
        except Fault as fault:
            raise UsageError(fault.message) from None
        served = " ".join(str(about.metadata.get(key) or "") for key in ("name", "version")).strip()
        version = f"{cls.version} with {served}" if served else cls.version
        replies = about.is_rollyard and any(map(_is_reply, about.tools))
        decided = {"about": about, "exact": options["exact"], "version": version}
        return decided | ({"reply": _reply} if replies else {})

    def instructions(self) -> str:
        metadata = self.about.metadata
        if self.about.is_rollyard:
            return self._told or metadata.get("readme_content") or ""
        return f"{super().instructions()}\n\n{metadata.get('description') or ''}".strip()

    def tools(self) -> Sequence[Tool]:
        if not self.about.tools:
            step = {"name": "step", "description": "Take one action."}
            return [Tool.from_schema(step | {"parameters": self.about.action}, self._step)]
        offered = (each for each in self._listed if not _is_reply(each))
        return [Tool.from_schema(each, partial(self._call, each["name"])) for each in offered]

    async def reset(self, seed: int) -> Observation:
        await self._session.open()
        answer, failed = await self._session.ask("reset", {**self._asked, "seed": seed})
        if failed:
            raise self._session.failure("reset", answer)
        if self.about.tools:  # They may depend on the task.
            self._listed = await self._session.list_tools() or self._listed
        self._told = (answer.get("metadata") or {}).get("instructions")
        return self._observe(answer["observation"])

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, name: str, /, **arguments: Any) -> Step:
        return await self._step(type="call_tool", tool_name=name, arguments=arguments)

    async def _step(self, /, **action: Any) -> Step:
        answer, failed = await self._session.ask("step", action)
        if failed:
            if told := self._complaints(answer):
                raise ToolError(told)
            raise self._session.failure("a step", answer)
        fields, reward, done = answer["observation"], answer.get("reward") or 0, answer.get("done")
        if not (self.about.tools and (error := fields.get("error"))):
            seen = self._observe(fields)
        else:
            error = error if isinstance(error, dict) else {"message": error}
            if error.get("error_type") in ("timeout", "transport_error"):
                raise self._session.failure(f"tool {action['tool_name']}", error)
            told = str(error.get("message")).removeprefix("Error: ")
            if not (reward or done):
                raise ToolError(told)
            seen = Observation(f"Error: {told}")
        cut = bool(done and (answer.get("metadata") or {}).get("truncated") is True)
        return Step(seen, reward, bool(done) and not cut, truncated=cut)

    def _complaints(self, error: JsonObject) -> str | None:
        """Return why the server refused an action; or None if the error is the server's own."""
        if error.get("code") != "VALIDATION_ERROR":
            return None
        told = []
        for each in error.get("errors", ()):
            place = [*map(str, each.get("loc", ()))]
            # A bad observation gets the same code as a bad action.
            if place and place[0] not in self.about.action["properties"]:
                return None
            told.append(f"{'.'.join(place)}: {each.get('msg')}".removeprefix(": "))
        return "; ".join(told) or str(error.get("message"))

    def _observe(self, fields: JsonObject) -> Observation:
        if self.about.is_rollyard:
            own = ("text", "pictures", "tool_name", "result", "error")
            data = {key: value for key, value in fields.items() if key not in own}
            found = (picture_in(each.partition(",")[2]) for each in fields.get("pictures", ()))
            return Observation(fields["text"], data or None, [p for p in found if p is not None])
        if self.about.tools and "result" in fields:
            if isinstance(result := fields["result"], dict) and "content" in result:
                return observation_of(result)
            fields = {"result": result}
        # Metadata often holds ids and times, which would make each replay differ.
        data = {k: v for k, v in fields.items() if k != "metadata"} or fields.get("metadata") or {}
        match [*data.values()]:
            case [str(text)]:
                return Observation(text, data)
        return Observation(json.dumps(data, ensure_ascii=False), data)


def _is_reply(tool: JsonObject) -> bool:
    """Return whether this is the tool by which `rollyard serve` takes a plain answer."""
    return (tool["name"], tool.get("description")) == (REPLY.name, REPLY.description)


async def _reply(env: OpenEnv, text: str) -> Step:
    return await env._call(REPLY.name, text=text)
