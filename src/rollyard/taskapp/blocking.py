"""The task-app client, for code that does not use asyncio."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from rollyard.taskapp.client import AsyncClient

P = ParamSpec("P")
T = TypeVar("T")


def _waiting(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    """Return the blocking form of an `AsyncClient` method."""

    @wraps(method)
    def wait(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait(method(self._client, *args, **kwargs))

    return wait


class Client:
    """A task-app client with `AsyncClient`'s arguments and methods, but blocking.

    Threads may share one.
    """

    def __init__(self, base_url: str, api_key: str | None = None, **settings: Any) -> None:
        self._client = AsyncClient(base_url, api_key, **settings)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    health = _waiting(AsyncClient.health)
    info = _waiting(AsyncClient.info)
    task_info = _waiting(AsyncClient.task_info)
    initialize = _waiting(AsyncClient.initialize)
    step = _waiting(AsyncClient.step)
    snapshot = _waiting(AsyncClient.snapshot)
    restore = _waiting(AsyncClient.restore)
    terminate = _waiting(AsyncClient.terminate)
    rollout = _waiting(AsyncClient.rollout)

    def close(self) -> None:
        if not self._loop.is_closed():
            self._wait(self._client.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, this hangs up, and the server drops the rollout.
