"""JSON-RPC's answers, and the error codes that it and MCP define."""

from rollyard.util.json import JsonObject

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
SERVER_ERROR, HEADER_MISMATCH, UNSUPPORTED_VERSION = -32000, -32020, -32022


def success(request_id: object, result: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: object, code: int, message: str, **data: object) -> JsonObject:
    error = {"code": code, "message": message, **({"data": data} if data else {})}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def params_of(message: object) -> JsonObject:
    """Return a message's parameters, or none if it is malformed."""
    params = message.get("params") if isinstance(message, dict) else None
    return params if isinstance(params, dict) else {}
