"""JSON-RPC's answers, and the error codes that it and MCP define."""

import mcp_types

from rollyard.util.json import JsonObject

INVALID_REQUEST, INVALID_PARAMS = mcp_types.INVALID_REQUEST, mcp_types.INVALID_PARAMS
PARSE_ERROR, NO_METHOD = mcp_types.PARSE_ERROR, mcp_types.METHOD_NOT_FOUND
SERVER_ERROR = -32000
"""The first of the codes that JSON-RPC leaves to each server."""


def success(request_id: object, result: JsonObject) -> JsonObject:
    """Return the answer that carries a result.

    The id goes back as it came. `mcp_types`'s envelope would refuse the null that OpenEnv allows.
    """
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: object, code: int, message: str, **data: object) -> JsonObject:
    """Return the answer that carries an error."""
    error = mcp_types.ErrorData(code=code, message=message, data=data or None)
    return {"jsonrpc": "2.0", "id": request_id, "error": error.model_dump(exclude_none=True)}


def params_of(message: object) -> JsonObject:
    """Return a message's parameters, or none if it is malformed."""
    params = message.get("params") if isinstance(message, dict) else None
    return params if isinstance(params, dict) else {}
