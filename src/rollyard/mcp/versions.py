"""MCP's revisions, and what the stateless one asks of each request."""

import base64
import re
from collections.abc import Mapping

from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    HEADER_MISMATCH,
    INVALID_PARAMS,
    PROTOCOL_VERSION_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
)

from rollyard.mcp.jsonrpc import failure, params_of
from rollyard.util.json import JsonObject

STATELESS = "2026-07-28"
WITH_SESSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
VERSIONS = (STATELESS, *WITH_SESSIONS)
"""Those that this server implements, which a later `mcp_types` must not add to."""

_VERSION, _CAPABILITIES = PROTOCOL_VERSION_META_KEY, CLIENT_CAPABILITIES_META_KEY


def is_stateless(message: JsonObject, header: str = "") -> bool:
    """Return whether a message is in the stateless form, whichever version it names."""
    if (method := message.get("method")) == "initialize":
        return False
    named = _meta(message).get(_VERSION, WITH_SESSIONS[0])
    return header == STATELESS or method == "server/discover" or named not in WITH_SESSIONS


def refusal_of(request: JsonObject, headers: Mapping[str, str] | None = None) -> JsonObject | None:
    """Return the error that a stateless request earns, if any. Over HTTP, give its headers."""
    meta, request_id = _meta(request), request.get("id")
    version = meta.get(_VERSION)
    if not (isinstance(version, str) and isinstance(meta.get(_CAPABILITIES), dict)):
        said = f"params._meta must give {_VERSION} and {_CAPABILITIES}."
        return failure(request_id, INVALID_PARAMS, said)
    repeated = {"MCP-Protocol-Version": version, "Mcp-Method": request.get("method")}
    if request.get("method") == "tools/call":
        repeated["Mcp-Name"] = params_of(request).get("name")
    for name, value in repeated.items():
        if headers is not None and _decoded(headers.get(name)) != value:
            said = f"the {name} header is missing, or differs from the body. Make them the same."
            return failure(request_id, HEADER_MISMATCH, said)
    if version != STATELESS:
        said = f"that version is not supported. Use {STATELESS}, or send initialize."
        return failure(
            request_id, UNSUPPORTED_PROTOCOL_VERSION, said, supported=VERSIONS, requested=version
        )
    return None


def _meta(message: JsonObject) -> JsonObject:
    """Return a message's `_meta`, or nothing if it is malformed."""
    meta = params_of(message).get("_meta")
    return meta if isinstance(meta, dict) else {}


def _decoded(value: str | None) -> str | None:
    """Return a header's text, which is sent in base64 unless it is plain ASCII."""
    if not (wrapped := re.fullmatch(r"=\?base64\?(.*)\?=", value or "")):
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None
