"""Sessions: episodes that a caller plays a turn at a time, over any protocol."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from rollyard.core.errors import Fault, StoreError
from rollyard.core.model import Exchange
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Result, Run
from rollyard.core.step import Observation, Step
from rollyard.models.usage import count_call
from rollyard.models.view import View
from rollyard.rollout import replay
from rollyard.rollout.env_info import EnvInfo
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.session import Session, SessionSnapshot, failure_of
from rollyard.serve.errors import ApiError
from rollyard.serve.limits import Limits
from rollyard.serve.recorder import Recorder, served_run
from rollyard.serve.registry import EpisodeConfig
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import TraceWriter
from rollyard.util.json import JsonObject

if TYPE_CHECKING:
    from rollyard.serve.gateway import SessionGateway
    from rollyard.serve.proxy import Record

T = TypeVar("T")

_STALL = 0.02
"""A turn of these seconds may have kept the event loop from noticing that its caller left."""


class SessionHost(Protocol):
    """What a session needs of the server that holds it."""

    limits: Limits
    env_pool: EnvPool
    recorder: Recorder

    async def finish(
        self, session: Session, run: Run | None, *, sync: bool = True
    ) -> tuple[StoredEpisode, str | None]: ...

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]: ...


@dataclass(slots=True)
class TurnResult:
    """What came of a turn. The last one's reward includes the final reward."""

    steps: list[Step]
    reward: float
    done: bool
    info: JsonObject

    @property
    def last(self) -> Step:
        return self.steps[-1]


@dataclass(slots=True)
class _Chats:
    """What an episode's chat address needs to know of it, also once it is over."""

    fault: Fault | None = None
    """The fault of the last model call, until the agent has played on."""
    unanswered: int = 0
    played: StoredEpisode | None = None
    trace: TraceWriter | None = None


class ClientSession:
    """One caller's session. Its episodes come one after another, and its turns never overlap."""

    def __init__(self, host: SessionHost, env: EnvInfo, run_id: str | None, *, syncs: bool) -> None:
        self.id = secrets.token_hex(16)
        self.env = env
        self.run_id = run_id
        self.briefing: EnvPrompt = env.briefing
        self.result: Result | None = None
        self.episode_id: str | None = None
        self.gateway: SessionGateway | None = None
        self.on_expiry: Callable[[], object] | None = None
        self.touched = time.monotonic()
        self.chats = 0
        self.has_socket = False
        self.unclaimed = False
        """Set while no caller has named it, for a protocol that has no way to close one."""
        self._host = host
        self._syncs = syncs
        self._episode_config = EpisodeConfig(env)
        self._session: Session | None = None
        self._chats = _Chats()
        self._model: str | None = None
        self._snapshots: dict[str, SessionSnapshot] = {}
        self._lock = asyncio.Lock()
        self._closed = False
        self._began_at = 0

    @property
    def finished(self) -> bool:
        return self._session is None and self.result is not None and not self.busy

    @property
    def eviction_priority(self) -> int | None:
        """The order of eviction at the session limit, lowest first. None is never evicted."""
        if self.on_expiry or self.busy or not (self.finished or self.unclaimed):
            return None
        return bool(self._snapshots) + 2 * (not self.finished)

    @property
    def busy(self) -> bool:
        return self._lock.locked() or self.chats > 0

    @property
    def episode_return(self) -> float | None:
        """The sum of the present episode's rewards; or the return of the one that has ended."""
        if self._session:
            return self._session.reward
        return self.result.total_reward if self.result else None

    async def start(self, episode_config: EpisodeConfig, seed: int) -> Observation:
        """End any present episode, start a new one, and return its first observation."""
        async with self._lock:
            await self._leave("player_stopped")
            self.env, self._episode_config = episode_config.env, episode_config
            self._snapshots.clear()
            return await self._begin(seed, None)

    async def act(self, decision: Decision) -> TurnResult:
        """Play one turn. If it ends the episode, that is scored and stored first."""
        async with self._lock:
            session = self._playing()
            playing = (
                self._recover(session, decision) if self._chats.fault else session.step(decision)
            )
            steps = await self._guarded(session, playing)
            return _turn_result(session.result.of(), steps, self.episode_id)

    async def snapshot(self) -> str:
        """Save the present state, and return its id."""
        async with self._lock:
            session, most = self._playing(), self._host.limits.max_snapshots
            if len(self._snapshots) >= most:
                raise ApiError(422, "too_many_snapshots", f"a session keeps at most {most}.")
            snapshot = await self._guarded(session, session.snapshot())
            if snapshot.state is None and not self.env.spec.cls.exact:
                raise ApiError(409, "no_snapshots", f"{self.env.spec.name} cannot be taken back.")
            self._snapshots[snapshot_id := secrets.token_hex(8)] = snapshot
            return snapshot_id

    async def restore(self, snapshot_id: str | None) -> Observation:
        """End the present episode, and start one from that snapshot, or from the latest."""
        async with self._lock:
            snapshot = self._snapshots.get(snapshot_id or next(reversed(self._snapshots), ""))
            if snapshot is None:
                raise ApiError(404, "unknown_snapshot", "this session has no such snapshot.")
            await self._leave("restored")
            return await self._begin(snapshot.played.result.seed, snapshot)

    def chat_recorder(self, agent: str) -> Record:
        """Return what keeps an outside agent's model call with the present episode."""
        session, chats = self._session, self._chats
        chats.unanswered += 1

        def record(exchange: Exchange, error: Exception | None) -> Awaitable[None] | None:
            chats.unanswered -= 1
            exchange.agent = agent
            if not (session and session is self._session):
                return self._host.in_background(self._amend(chats, exchange))
            self._model = self._model or str(View(exchange).model)[:255]
            session.record(exchange)
            chats.fault = error if isinstance(error, Fault) else None
            # An overflow is nobody's fault; but with no turn played, there is nothing to score.
            if error and not (chats.fault or session.has_played):
                chats.fault = Fault("prompt_too_long", str(error))
            return None

        return record

    async def close(self, ending: str) -> None:
        async with self._lock:
            self._closed = True
            self._snapshots.clear()
            await self._leave(ending)

    async def _recover(self, session: Session, decision: Decision) -> list[Step]:
        """Play a turn after the agent's model has failed. A real one shows that it goes on."""
        steps = await session.step(decision)
        if not (_is_giving_up(self.briefing, decision) or all(step.refused for step in steps)):
            self._chats.fault = None
        return steps

    def _playing(self) -> Session:
        """Return the episode under way, or raise a 409 if there is none."""
        if self._session:
            return self._session
        if self.result is None:
            raise ApiError(409, "not_started", "there is no episode yet. Reset first.")
        how = f"{self.result.status}: {self.result.ending}"
        raise ApiError(409, "session_finished", f"the episode is over ({how}). Start another.")

    async def _begin(self, seed: int, snapshot: SessionSnapshot | None) -> Observation:
        if self._closed:
            raise ApiError(409, "session_finished", "the session was closed. Open another.")
        session = self._session = self._episode_config.session(self._host.env_pool, seed)
        self.episode_id, self._chats = None, _Chats()

        async def begin() -> None:
            await (replay.restore(session, snapshot) if snapshot else session.open())
            self.briefing = session.briefing

        self._began_at = _progress(snapshot.played.result) if snapshot else 0
        await self._guarded(session, begin())
        return session.seen

    async def _guarded(self, session: Session, work: Awaitable[T]) -> T:
        """Await work on the episode, and finish the episode if it is then over.

        Work that fails or loses its caller ends the episode, so no retry can do it twice.
        """
        began = time.monotonic()
        try:
            with session:
                value = await work
                if time.monotonic() - began > _STALL:
                    await asyncio.sleep(0)  # The loop's clock has stood still until now.
                    await asyncio.sleep(0.005)
        finally:
            self.result, self.touched = session.result, time.monotonic()
            after_turn = not session.failed_in_own_turn
            if session.over:
                await self._finish(session, keep=True)
        if session.result.failure:
            raise ApiError.of_failed(session.result, **{"after_turn": True} if after_turn else {})
        return value

    async def _leave(self, ending: str) -> None:
        """Truncate the episode under way, if any. It is stored only if something was played."""
        if session := self._session:
            session.end("truncated", ending)
            if self._chats.unanswered:
                self._chats.fault = Fault("request_timeout", "it had not answered yet.")
            played = self._chats.fault is not None or _progress(session.result) > self._began_at
            with suppress(StoreError):  # It is in the result, and the caller has moved on.
                await self._finish(session, keep=played)

    async def _finish(self, session: Session, *, keep: bool) -> None:
        self._session = None
        if fault := self._chats.fault:
            session.fail(Fault(fault.cause, f"the agent gave up after its model failed: {fault}"))
        model = self._model or (self.gateway and self.gateway.model)
        policy = f"outside:{model}" if model else "outside"
        run = served_run(self._episode_config, self.run_id, policy, {}) if keep else None
        try:
            played, self.episode_id = await self._host.finish(session, run, sync=self._syncs)
        except StoreError as error:
            result, fault = session.result, Fault("store_error", str(error))
            result.status, result.ending, result.total_reward = "failed", fault.cause, None
            result.failure = failure_of(fault)
            raise
        self._chats.played = played if self.episode_id else None

    async def _amend(self, chats: _Chats, exchange: Exchange) -> None:
        """Add a call to an episode that is over, such as the one for an agent's closing words."""
        async with self._lock:
            if played := chats.played:
                trace = chats.trace = chats.trace or TraceWriter(played.trace, played.pictures)
                trace.add_exchange(exchange)
                count_call(played.result, exchange)
                amended = StoredEpisode(played.result, trace.finish(), trace.pictures, amends=True)
                await self._host.recorder.amend(amended)


def _is_giving_up(briefing: EnvPrompt, decision: Decision) -> bool:
    playing = {tool.name for tool in briefing.tools if not tool.quits}
    answers = briefing.replies and (decision.reply or "").strip()
    return not (answers or any(call.tool in playing for call in decision.calls))


def _progress(result: Result) -> int:
    """Return the number of turns and model calls so far."""
    if result.agents:  # What the other seats did is no progress of the caller's.
        return result.of().turns
    return result.turns + len(result.usage.latencies)


def _turn_result(result: Result, steps: list[Step], episode_id: str | None) -> TurnResult:
    done = bool(result.ending)
    info: JsonObject = {"turn": result.turns, "truncated": done and result.status == "truncated"}
    reward = 0.0
    for step in steps:
        reward += step.reward
        if step.achievements:
            info.setdefault("achievements", []).extend(step.achievements)
        for name, part in step.parts.items() if step.parts else ():
            parts = info.setdefault("reward_parts", {})
            parts[name] = parts.get(name, 0.0) + part
        if step.refused:
            info["refused"] = step.refused
    if done:
        info |= ending_json(result, episode_id)
    return TurnResult(steps, reward + result.end_reward, done, info)


def ending_json(result: Result, episode_id: str | None) -> JsonObject:
    """Return how an episode ended, as callers get it."""
    return {
        "episode_id": episode_id,
        "status": result.status,
        "ending": result.ending,
        "return": result.total_reward,
        "metrics": result.metrics,
        **({"failure": result.failure.message} if result.failure else {}),
    }


class Sessions:
    """A server's open sessions, by id."""

    def __init__(self, host: SessionHost) -> None:
        self._host = host
        self._open: dict[str, ClientSession] = {}

    def __len__(self) -> int:
        return len(self._open)

    def open(
        self, env: EnvInfo, run_id: str | None, *, syncs: bool = True, name: str | None = None
    ) -> ClientSession:
        """Open a session, evicting another if the limit is reached; or return the one of that
        `name`.

        An episode's last turn is answered once it is stored; with `syncs`, once it is synced to
        disk.
        """
        if name in self._open:
            return self.get(name, run_id)
        most = self._host.limits.max_sessions
        if len(self._open) >= most:
            spare = [each for each in self._open.values() if each.eviction_priority is not None]
            if not spare:
                raise ApiError(503, "overloaded", f"all {most} sessions are in use. Try again.")
            evicted = min(spare, key=lambda each: (each.eviction_priority, each.touched))
            self.close(evicted, "abandoned")
        client_session = ClientSession(self._host, env, run_id, syncs=syncs)
        client_session.id = name or client_session.id
        self._open[client_session.id] = client_session
        return client_session

    def get(self, session_id: str, run_id: str | None = None) -> ClientSession:
        if (client_session := self._open.get(session_id)) is None:
            idle = f"{self._host.limits.idle_seconds:g} s"
            message = f"there is no such session. It was ended, was idle for {idle}, or made way."
            raise ApiError(404, "unknown_session", message)
        if client_session.run_id and run_id and run_id != client_session.run_id:
            raise ApiError(409, "wrong_run", "this session belongs to another X-Run-Id.")
        client_session.touched = time.monotonic()
        return client_session

    def close(self, client_session: ClientSession, ending: str) -> Awaitable[None]:
        """Close a session. That runs to its end whether or not the result is awaited."""
        self._open.pop(client_session.id, None)
        return self._host.in_background(client_session.close(ending))

    def close_idle(self, seconds: float) -> None:
        """Close the sessions that have been idle for that long; or, for 0, all of them."""
        before = time.monotonic() - seconds
        for client_session in [each for each in self._open.values() if each.touched <= before]:
            if not (seconds and client_session.busy):
                self.close(client_session, "abandoned")
                if client_session.on_expiry:
                    client_session.on_expiry()
