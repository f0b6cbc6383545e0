"""Reading a caller's JSON, within the limits."""

from typing import Any

from pydantic_core import from_json

from rollyard.serve.errors import ApiError
from rollyard.serve.limits import Limits


def check_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        message = f"the body is over the limit of {limits.max_body_bytes:,} bytes. Send less."
        raise ApiError(413, "body_too_large", message)


def parse(body: bytes, limits: Limits) -> Any:
    """Return a body's JSON. Raises `ApiError` if it is malformed, too large or too deep."""
    check_size(len(body), limits)
    try:
        value = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep(limits) from None
        raise ApiError(400, "malformed_json", f"the body is not valid JSON: {error}.") from None
    if body.count(b"{") + body.count(b"[") > limits.max_depth and _deeper(value, limits.max_depth):
        raise _too_deep(limits)
    return value


def _too_deep(limits: Limits) -> ApiError:
    return ApiError(422, "too_deep", f"the JSON nests more than {limits.max_depth} deep.")


def _deeper(value: Any, depth: int) -> bool:
    """Return whether a value nests more than `depth` deep."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(depth):
        inside = (each.values() if type(each) is dict else each for each in level)
        level = [item for items in inside for item in items if type(item) in (dict, list)]
    return bool(level)
