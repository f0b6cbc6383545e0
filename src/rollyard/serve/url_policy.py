"""Where a remote caller may send this server for a model."""

import socket
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult

from rollyard.serve.errors import ApiError

# Where clouds hand out a machine's credentials, beyond the link-local ranges.
_METADATA = frozenset({"metadata", "metadata.google.internal", "fd00:ec2::254", "100.100.100.200"})


def check_inference_url(url: str, allowed: Collection[str] = ()) -> None:
    """Raise `ApiError` unless the server may call this URL.

    Each of `allowed` is a host, a `host:port`, or a pattern such as `*.example.com`.
    """
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    if parts.scheme not in ("http", "https") or not host or not host.isascii():
        raise ApiError(422, "bad_inference_url", "inference_url must be an http or https address.")
    if is_forbidden(host):
        raise ApiError(403, "host_not_allowed", "inference_url must not be a link-local address.")
    names = (host, f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}")
    if allowed and not any(fnmatchcase(name, each.lower()) for name in names for each in allowed):
        message = f"this server may not call {host}. Its operator sets --allow-inference-host."
        raise ApiError(403, "host_not_allowed", message)


def is_forbidden(host: str) -> bool:
    """Return whether a host is link-local, or a cloud's metadata service."""
    address = _address(host)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return str(address or host) in _METADATA or bool(address and address.is_link_local)


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host.partition("%")[0])
    with suppress(OSError, ValueError):
        # The forms that only C reads, such as one decimal or hexadecimal number.
        return IPv4Address(socket.inet_aton(host))
    return None


class GuardedResolver(ThreadedResolver):
    """A DNS resolver that rejects forbidden addresses, as each connection is made."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if any(is_forbidden(each["host"]) for each in found):
            raise OSError(None, f"{host} leads to a link-local address")
        return found
