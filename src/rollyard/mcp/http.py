"""MCP over streamable HTTP. Each answer is plain JSON, as the server never speaks first."""

from collections.abc import Mapping
from typing import NamedTuple

from rollyard.mcp.jsonrpc import INVALID_REQUEST, NO_METHOD, failure
from rollyard.mcp.protocol import Tools, answer, respond
from rollyard.mcp.versions import STATELESS, WITH_SESSIONS, is_stateless, refusal_of
from rollyard.util.json import JsonObject

VERSION_HEADER = "MCP-Protocol-Version"


class Posted(NamedTuple):
    """The HTTP status of an answer, and its body if it has one."""

    status: int
    body: JsonObject | list[JsonObject] | None = None


async def post(offered: Tools, body: object, headers: Mapping[str, str]) -> Posted:
    """Answer a message to an address that stands for one episode, in any revision."""
    version = headers.get(VERSION_HEADER, "")
    if isinstance(body, dict) and is_stateless(body, version):
        return before_stateless(body, headers) or stateless(await respond(offered, body))
    return wrong_version(body, version) or with_session(await answer(offered, body))


def opens(body: object) -> bool:
    return isinstance(body, dict) and body.get("method") == "initialize"


def wrong_version(body: object, version: str) -> Posted | None:
    """Return an error for an unknown protocol version. `initialize` may name any."""
    if version in ("", *WITH_SESSIONS) or opens(body):
        return None
    known = f"{', '.join(WITH_SESSIONS)}, or {STATELESS} outside a batch"
    return invalid_request(body, f"{VERSION_HEADER} must be one of {known}.")


def before_stateless(body: JsonObject, headers: Mapping[str, str]) -> Posted | None:
    """Return the reply to a stateless message that needs no answer, or is malformed."""
    if "id" not in body or "method" not in body:
        return Posted(202)
    refusal = refusal_of(body, headers)
    return Posted(400, refusal) if refusal else None


def invalid_request(body: object, said: str) -> Posted:
    request_id = body.get("id") if isinstance(body, dict) else None
    return Posted(400, failure(request_id, INVALID_REQUEST, said))


def with_session(said: JsonObject | list[JsonObject] | None) -> Posted:
    return Posted(200, said) if said else Posted(202)


def stateless(said: JsonObject) -> Posted:
    return Posted(404 if said.get("error", {}).get("code") == NO_METHOD else 200, said)
