"""The HTTP client's settings, for models, the proxy and the task-app client alike."""

import socket
from collections.abc import Mapping

import aiohttp
from aiohttp.abc import AbstractResolver

_CONNECT_TIMEOUT_S = 20.0
_KEEP_ALIVE_S = 4.0
"""Servers often close an idle connection after 5 s, and a request sent on one then is lost."""
_PROBE_AFTER_S = 60


def http_session(
    headers: Mapping[str, str] | None = None,
    resolver: AbstractResolver | None = None,
    *,
    total: float | None = None,
    silence: float | None = None,
) -> aiohttp.ClientSession:
    """Return a pool of any number of connections that keeps no cookies."""
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=_KEEP_ALIVE_S, resolver=resolver, socket_factory=_probed_socket
    )
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=headers,
        timeout=timeouts(total, silence),
    )


def timeouts(total: float | None = None, silence: float | None = None) -> aiohttp.ClientTimeout:
    """Return limits on the seconds of a whole request, and on those between two of its reads."""
    return aiohttp.ClientTimeout(total, sock_connect=_CONNECT_TIMEOUT_S, sock_read=silence)


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Return a socket with TCP keep-alive, as routers drop one that waits long for a reply."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # Systems have two of these.
        if option := getattr(socket, name, None):
            made.setsockopt(socket.IPPROTO_TCP, option, _PROBE_AFTER_S)
    return made
