"""A client for any task app."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlsplit

import aiohttp
from pydantic_core import from_json, to_json
from yarl import URL

from rollyard.core.errors import Fault, UsageError
from rollyard.taskapp.keys import keys_in_environment, stored_key
from rollyard.util.http import http_session
from rollyard.util.json import JsonObject
from rollyard.util.machine import is_loopback
from rollyard.util.redaction import redact
from rollyard.util.store_folder import store_folder

FIRST_BACKOFF = 0.25
_MOST_REDIRECTS = 1000


class TaskAppError(Fault):
    """A request to a task app failed.

    `cause` is the server's error code. `status` is None if it did not answer.
    """

    def __init__(
        self, cause: str, message: str, status: int | None = None, error: JsonObject | None = None
    ) -> None:
        super().__init__(cause, message)
        self.status = status
        self.error = error or {}


class AsyncClient:
    """An asyncio client for a task app's rollouts and sessions.

    A request is sent again only if it changes nothing, or the server cannot have begun it.
    """

    def __init__(
        self,
        base_url: str,
        api_key: str | None = None,
        *,
        timeout: float = 3600.0,
        retries: int = 3,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self.base_url = _checked(base_url)
        self.api_key = (api_key or "").strip() or find_key(self.base_url, store_folder(store))
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise UsageError("the API key holds a line break or a character outside ASCII.")
        self._timeout = timeout
        self._retries = retries
        self._http: aiohttp.ClientSession | None = None

    async def health(self) -> JsonObject:
        return await self._send("GET", "/health")

    async def info(self) -> JsonObject:
        return await self._send("GET", "/info")

    async def task_info(self, seeds: Sequence[int] = (), env: str | None = None) -> Any:
        """Return one TaskInfo; or, for several seeds, a list of them."""
        query = [("seed", str(seed)) for seed in seeds] + ([("env_name", env)] if env else [])
        return await self._send("GET", "/task_info", query=query)

    async def initialize(self, /, env: str, seed: int = 0, **options: object) -> JsonObject:
        """Open a session. The reply has its `env_id` and its first observation."""
        return await self._to_env(env, "initialize", env_config={"seed": seed, **options})

    async def step(self, env: str, env_id: str, action: object) -> JsonObject:
        return await self._to_env(env, "step", env_id=env_id, action=action)

    async def snapshot(self, env: str, env_id: str) -> JsonObject:
        return await self._to_env(env, "snapshot", env_id=env_id)

    async def restore(self, env: str, env_id: str, snapshot_id: str | None = None) -> JsonObject:
        return await self._to_env(env, "restore", env_id=env_id, snapshot_id=snapshot_id)

    async def terminate(self, env: str, env_id: str) -> JsonObject:
        return await self._to_env(env, "terminate", env_id=env_id)

    async def rollout(self, request: Mapping[str, object]) -> JsonObject:
        """Have the server play a whole rollout, and return its reply."""
        return await self._send("POST", "/rollout", request)

    async def close(self) -> None:
        http, self._http = self._http, None
        if http:
            await http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _to_env(self, env: str, verb: str, **body: object) -> JsonObject:
        return await self._send("POST", f"/env/{quote(env, safe='')}/{verb}", body)

    async def _send(
        self, method: str, path: str, body: object = None, query: Sequence[tuple[str, str]] = ()
    ) -> Any:
        payload = None if body is None else to_json(body)
        for attempt in range(self._retries):
            try:
                return await self._once(method, path, payload, query)
            except TaskAppError as error:
                if not _may_retry(method, path, error):
                    raise
            await asyncio.sleep(FIRST_BACKOFF * 2**attempt)
        return await self._once(method, path, payload, query)

    async def _once(
        self, method: str, path: str, payload: bytes | None, query: Sequence[tuple[str, str]]
    ) -> Any:
        self._http = self._http or http_session(
            {"content-type": "application/json"} | _key_headers(self.api_key)
        )
        url = self.base_url + path
        try:
            async with asyncio.timeout(self._timeout):
                status, raw = await self._fetch(
                    self._http, method, URL(url).with_query(query), payload
                )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            message = (
                f"{self.base_url} cannot be reached. Check the address, and that it is served."
            )
            raise TaskAppError("unreachable", message) from None
        except TimeoutError:
            message = f"{url} sent no reply within the timeout of {self._timeout:g} s."
            raise TaskAppError("request_timeout", message) from None
        except (aiohttp.ClientError, OSError) as error:
            message = f"the connection to {url} broke ({type(error).__name__})."
            raise TaskAppError("connection_lost", message) from None
        try:
            parsed = from_json(raw)
        except ValueError:
            parsed = None
        if status == 200 and isinstance(parsed, dict | list):
            return parsed
        raise self._error_from(url, status, parsed, raw)

    async def _fetch(
        self, http: aiohttp.ClientSession, method: str, url: URL, payload: bytes | None
    ) -> tuple[int, bytes]:
        """Send a request, and return the status and the body of its final response.

        A gateway such as Modal's answers a long request with a 303 that leads to its result.
        No other redirect is followed, nor one to another server, as the key would go along.
        """
        for _ in range(_MOST_REDIRECTS):
            async with http.request(method, url, data=payload, allow_redirects=False) as response:
                status, raw = response.status, await response.read()
            try:
                onward = url.join(URL(response.headers["location"]))
                if status != 303 or onward.origin() != url.origin():
                    break
            except (KeyError, ValueError):
                break
            method, url, payload = "GET", onward, None
        return status, raw

    def _error_from(self, url: str, status: int, parsed: object, raw: bytes) -> TaskAppError:
        error: JsonObject = {}
        match parsed:
            case {"detail": {"error": {"code": str(cause), "message": str(words)} as found}}:
                error = dict(found)
            case _:
                cause = "unauthorised" if status in (401, 403) else f"http_{status}"
                words = raw[:2000].decode(errors="replace")
        keys = [self.api_key or ""]
        line = " ".join(redact(words, keys).split())[:1000]
        return TaskAppError(
            redact(cause, keys)[:60], f"{url} answered {status}: {line}", status, error
        )


def find_key(base_url: str, store: Path) -> str | None:
    """Return the key in the environment; or, for a server on this machine, the one it made."""
    if keys := keys_in_environment():
        return keys[0]
    return stored_key(store) if is_loopback(urlsplit(base_url).hostname or "") else None


def _key_headers(key: str | None) -> dict[str, str]:
    return {"x-api-key": key, "authorization": f"Bearer {key}"} if key else {}


def _may_retry(method: str, path: str, error: TaskAppError) -> bool:
    if error.cause in ("unreachable", "overloaded"):
        return True
    if method == "GET":
        return error.status is None or error.status >= 500 or error.status == 429
    # Another server's 503 may come from a gateway that gave up midway, and so is safe only here.
    return path == "/rollout" and error.cause in ("http_503", "http_429")


def _checked(base_url: str) -> str:
    """Return a task app's address in normal form, or raise `UsageError`."""
    url = base_url.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or parts.query or "@" in parts.netloc or " " in url:
        raise UsageError(
            "a task app's address must be like http://127.0.0.1:8000, with no key in it."
        )
    return url
