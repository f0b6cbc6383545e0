"""All that a server holds, whichever protocol reaches it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeVar

from fastapi import Depends
from pydantic import ValidationError
from starlette.requests import HTTPConnection

from rollyard.core.errors import RollyardError
from rollyard.core.policy import Policy
from rollyard.core.record import Result, Run
from rollyard.models.pool import ModelPool
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.finalize import finalize
from rollyard.rollout.judge import Judge
from rollyard.rollout.scoring import Scorer
from rollyard.rollout.session import Session
from rollyard.serve.auth import Keys
from rollyard.serve.errors import ApiError
from rollyard.serve.limits import Limits
from rollyard.serve.metrics import Metrics
from rollyard.serve.policy_choice import RequestContext
from rollyard.serve.proxy import Proxy
from rollyard.serve.recorder import Recorder
from rollyard.serve.registry import EnvRegistry
from rollyard.serve.responses import Json
from rollyard.serve.sessions import Sessions
from rollyard.store.stored_episode import StoredEpisode
from rollyard.util import heartbeat

T = TypeVar("T")
log = logging.getLogger(__name__)

_REAP_SECONDS = 0.2
"""The seconds between rounds of closing idle sessions."""
_IDLE_PROCESS_SECONDS = 10.0
_CLOSE_TIMEOUT_S = 5.0
"""The seconds that environments get to close when the server stops."""


class Service:
    """A server's state: its environments, sessions, keys, recorder and queue of rollouts."""

    def __init__(
        self,
        registry: EnvRegistry,
        keys: Keys,
        recorder: Recorder,
        limits: Limits,
        allowed_hosts: Collection[str] = (),
        tool_timeout: float | None = None,
        judge: Judge | None = None,
        policies: Mapping[str, Policy] | None = None,
    ) -> None:
        self._policies = policies or {}
        self._judge = judge
        self._scorers = {env.spec.name: Scorer.of(env.spec.cls, judge) for env in registry.envs}
        self.registry = registry
        self.keys = keys
        self.limits = limits
        self.metrics = Metrics()
        asked = {role: each for env in registry.envs for role, each in env.roles.asked.items()}
        self.env_pool = EnvPool(tool_timeout, ModelPool(asked))
        self.sessions = Sessions(self)
        self.proxy = Proxy()
        self.latest_reset = ""
        """The session that OpenEnv's HTTP routes mean, when a caller names none."""
        self.stateless = False
        """Whether it is one of several at one address, and so may keep no sessions."""
        self.recorder = recorder
        self._allowed_hosts = allowed_hosts
        self._rollout_slots = asyncio.Semaphore(limits.max_rollouts)
        self._rollouts = 0
        self.stopping = False
        self._cuts: set[Callable[[], None]] = set()
        self._reaper: asyncio.Task[None] | None = None
        self._background: set[asyncio.Task[Any]] = set()

    def wake(self) -> None:
        """Start the task that closes idle sessions and processes, unless it is running."""
        if self._reaper is None or self._reaper.done():
            self._reaper = asyncio.create_task(self._reap_idle())

    async def close(self) -> None:
        if self._reaper:
            self._reaper.cancel()
        self.sessions.close_idle(0)
        await asyncio.sleep(0)  # Requests that were just cancelled now hand in their episodes.
        if self._background:
            await asyncio.wait(self._background, timeout=_CLOSE_TIMEOUT_S)
        if self._background:
            heartbeat.note_abandoned_call()
        await self.recorder.close()
        await self.env_pool.close()
        await self.proxy.close()
        for policy in (each for env in self.registry.envs for each in env.roles.policies):
            await policy.close()
        if self._judge:
            await self._judge.close()

    def context(self, connection: HTTPConnection) -> RequestContext:
        return RequestContext(self._allowed_hosts, own_url(connection), self.keys, self._policies)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Hold a slot among the running rollouts, after a wait in the bounded queue."""
        if self._rollouts >= self.limits.max_rollouts + self.limits.max_queue:
            raise ApiError(503, "overloaded", "the queue of rollouts is full. Try again shortly.")
        self._rollouts += 1
        try:
            async with self._rollout_slots:
                yield
        finally:
            self._rollouts -= 1

    @asynccontextmanager
    async def cut_off(self) -> AsyncIterator[Callable[[], None]]:
        """Yield a function that cancels the block quietly. `stop_now` calls it too."""

        def cut() -> None:
            if cut in self._cuts and not limit.expired():
                limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                self._cuts.add(cut)
                yield cut
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            self._cuts.discard(cut)

    def stop_now(self) -> None:
        """Cancel every request that is still running."""
        self.stopping = True
        for cut in self._cuts:
            cut()

    async def finish(
        self, session: Session, run: Run | None, *, sync: bool = True
    ) -> tuple[StoredEpisode, str | None]:
        """Score an episode, close its environment and store it, even if the caller leaves now."""
        return await self.in_background(self._finish(session, run, sync))

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run work that outlives its caller's cancellation, and that `close` waits for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return asyncio.shield(task)

    def refuse(self, error: RollyardError | ValidationError) -> Json:
        """Return the HTTP response for an error, with the server's keys redacted."""
        api_error = ApiError.of(error)
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
        body = api_error.body(self.keys.redact(str(api_error)))
        return Json(body, api_error.status, headers.get(api_error.status))

    def gauges(self) -> dict[str, float]:
        running = min(self._rollouts, self.limits.max_rollouts)
        return {
            "sessions_open": len(self.sessions),
            "rollouts_running": running,
            "rollouts_queued": self._rollouts - running,
        }

    async def _finish(
        self, session: Session, run: Run | None, sync: bool
    ) -> tuple[StoredEpisode, str | None]:
        if self.stopping:
            await session.runner.interrupt()
        if run is None:
            return await session.finish(), None

        async def store(played: StoredEpisode) -> None:
            self._count(played.result, run.settings.env)
            await self.recorder.add(played, sync=sync)

        played = await finalize(session, self._scorers[run.settings.env], store, run)
        return played, played.result.id if self.recorder.on else None

    def _count(self, result: Result, env: str) -> None:
        """Add an episode to the metrics, and log its failure without the server's keys."""
        self.metrics.count("episodes", env=env, status=result.status)
        self.metrics.count("turns", result.turns, env=env)
        self.metrics.count("env_steps", result.env_steps, env=env)
        self.metrics.count("episode_seconds", result.seconds, env=env)
        self.metrics.count("model_calls", len(result.usage.latencies), env=env)
        if failure := result.failure:
            failure.message = self.keys.redact(failure.message)
            failure.traceback = self.keys.redact(failure.traceback)
            level = logging.DEBUG if failure.cause == "cancelled" else logging.WARNING
            log.log(level, "%s, seed %d, failed: %r", env, result.seed, failure.message)

    async def _reap_idle(self) -> None:
        while True:
            await asyncio.sleep(_REAP_SECONDS)
            self.sessions.close_idle(self.limits.idle_seconds)
            await self.env_pool.close(idle_for=_IDLE_PROCESS_SECONDS)


def own_url(connection: HTTPConnection) -> str:
    """Return the server's address as this caller knows it, with the path it is mounted at."""
    return (
        f"{connection.url.scheme}://{connection.url.netloc}{connection.scope.get('root_path', '')}"
    )


async def _service(connection: HTTPConnection) -> Service:
    return connection.app.state.service


Served = Annotated[Service, Depends(_service)]
