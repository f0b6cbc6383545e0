"""A session's tools, as MCP offers them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import mcp_types as types
from pydantic import ValidationError

from rollyard.core.errors import RollyardError
from rollyard.core.policy import ToolSchema
from rollyard.core.step import Call, Observation
from rollyard.mcp import protocol
from rollyard.mcp.reply_tool import decision_for, tools_of
from rollyard.serve.errors import ApiError
from rollyard.serve.registry import configure
from rollyard.serve.service import Service
from rollyard.serve.sessions import ClientSession
from rollyard.taskapp.messages import EnvConfig
from rollyard.util.json import JsonObject

RESET = ToolSchema(
    "reset",
    "Start a new episode, and see its first observation. Call this first.",
    {"type": "object", "properties": {"seed": {"type": "integer", "minimum": 0}}},
)


async def reset(
    service: Service, client_session: ClientSession, asked: JsonObject
) -> tuple[Observation, int]:
    """Start an episode: on the seed asked for, or else on a fresh one."""
    fields = dict(asked)
    name = fields.pop("env_name", None)
    env = service.registry.find(str(name or client_session.env.spec.name))
    config = EnvConfig.model_validate(fields)
    seed = secrets.randbits(31) if config.seed is None else config.seed
    return await client_session.start(configure(env, config), seed), seed


@dataclass(frozen=True, slots=True)
class SessionTools:
    """The `Tools` of a session. Without `resets`, the session has one episode."""

    service: Service
    client_session: ClientSession
    resets: bool = True

    @property
    def name(self) -> str:
        return self.client_session.env.spec.name

    @property
    def instructions(self) -> str:
        return self.client_session.briefing.instructions

    @property
    def tools(self) -> Sequence[ToolSchema]:
        return [RESET] * self.resets + [*tools_of(self.client_session.briefing)]

    async def call(self, call: Call) -> types.CallToolResult:
        client_session = self.client_session
        try:
            if self.resets and call.tool == RESET.name:
                seen, seed = await reset(self.service, client_session, call.arguments)
                facts = {"reward": None, "done": False, "info": {"seed": seed}}
                return protocol.tool_result(seen, facts)
            turn = await client_session.act(decision_for(client_session.briefing, call))
        except (RollyardError, ValidationError) as error:
            return error_result(self.service, error)
        return protocol.turn_result(turn.last, turn.reward, turn.done, turn.info)


def error_result(service: Service, error: RollyardError | ValidationError) -> types.CallToolResult:
    """Return an error as a tool's result, with any key redacted."""
    api_error = ApiError.of(error)
    return protocol.error_result(api_error.code, service.keys.redact(str(api_error)))
