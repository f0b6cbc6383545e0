"""The HTTP client's settings, for models, the proxy and the task-app client alike."""

from collections.abc import Mapping

import aiohttp
from aiohttp.abc import AbstractResolver

_CONNECT_TIMEOUT_S = 20.0
_KEEP_ALIVE_S = 4.0
"""Servers often close an idle connection after 5 s, and a request sent on one then is lost."""


def http_session(
    headers: Mapping[str, str] | None = None,
    resolver: AbstractResolver | None = None,
    *,
    total: float | None = None,
    silence: float | None = None,
) -> aiohttp.ClientSession:
    """Return a pool of any number of connections that keeps no cookies.

    `total` limits the seconds of a whole request, and `silence` those between two of its reads.
    """
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S, resolver=resolver),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total, sock_connect=_CONNECT_TIMEOUT_S, sock_read=silence),
    )
