"""Which web pages may reach MCP and the websocket."""

from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from rollyard.util.machine import is_loopback


def is_foreign(scope: Scope, allowed: Collection[str]) -> bool:
    """Return whether a request names an `Origin` that is not loopback, allowed, or the server's."""
    headers = Headers(scope=scope)
    unlisted = [] if "*" in allowed else [o for o in headers.getlist("origin") if o not in allowed]
    return not all(_is_own(origin, headers.get("host", ""), scope) for origin in unlisted)


def _is_own(origin: str, host: str, scope: Scope) -> bool:
    try:
        parts = urlsplit(origin)
    except ValueError:
        return False
    name = parts.hostname or ""
    if is_loopback(name):
        return True
    if not name or parts.netloc.lower() != host.lower():
        return False
    # With DNS rebinding a page's name is the Host too, so a match proves nothing for a name.
    # But some websocket libraries send the server's name, and a page's socket cannot send the key.
    reached_at = (scope.get("server") or ("",))[0]
    return _is_address(name) or (scope["type"] == "websocket" and not is_loopback(reached_at))


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
