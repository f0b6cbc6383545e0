"""One episode that a program plays: its tool calls are the turns, and its exit is the end."""

import asyncio
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import mcp_types

from rollyard.core.errors import ContextOverflow, CostLimit, Fault, RollyardError
from rollyard.core.model import Exchange
from rollyard.core.policy import Decision, ToolSchema
from rollyard.core.record import EpisodeLimits
from rollyard.core.step import Call
from rollyard.mcp import protocol
from rollyard.mcp.reply_tool import decision_for, tools_of
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.common import objects
from rollyard.models.gateway.gateway import Gateway, Reply, Request
from rollyard.models.ledger import EPISODE, LEDGER
from rollyard.rollout.programs.process import Exit, Running
from rollyard.rollout.programs.unusable import is_unusable
from rollyard.rollout.session import Session
from rollyard.util.redaction import redact
from rollyard.util.text import encodable

TIMEOUT = 3600.0
CALLS_A_TURN, FEWEST_CALLS = 10, 100
"""What makes the default limit on model calls."""
CLOSING_CALLS, CLOSING_SECONDS = 8, 10.0
"""What a program may still take once the episode is over, such as for its closing words."""
_POLL_SECONDS = 0.25
_RECENT_CALLS = 32
_LAST_CALLS_SECONDS = 5.0
_OF_THE_REQUEST = (
    *("bad_request", "bad_setting", "tools_refused", "pictures_refused", "forbidden"),
    *("request_too_large", "template_error", "stream_broke"),
)
"""The faults that a program may get past by asking in another way."""
_NOT_STARTED = (126, 127)
"""How a shell says that it could not run a command."""
_BY_SIGNAL = 128
"""A shell adds this to the number of the signal that ended a command."""
_INSIDE = (
    " It runs inside the workspace, which sees this machine's files only if its mounts name them."
    " To run it outside, set program_inside to false."
)


class Refused(RollyardError):
    """A program's call that is not made, as its episode has met a limit or is over."""


class _ToolCall(NamedTuple):
    call: Call
    answer: asyncio.Future[mcp_types.CallToolResult]


class ProgramEpisode:
    """The `Tools` and the model of one episode, as a program reaches them, and its ending."""

    def __init__(self, session: Session, gateway: Gateway, name: str) -> None:
        self.name = name
        self.token = f"rollyard-{secrets.token_urlsafe(24)}"
        self._session, self._gateway = session, gateway
        self._ledger, self._account = LEDGER.get(), EPISODE.get()
        self._inbox: asyncio.Queue[_ToolCall | None] = asyncio.Queue()
        """The tool calls to play. None only wakes the loop."""
        self._calls: set[asyncio.Task[Reply]] = set()
        self._answered = self._closing_calls = 0
        self._closed = False
        self._fault: Exception | None = None
        """One that ends the episode at once."""
        self._last_error: Exception | None = None
        """That of the last model call, which the program may yet get past."""
        self._unusable: set[str] = set()
        """The roles whose last reply was unusable, or made a call that a tool refused."""
        self._recent: deque[tuple[object, asyncio.Task[Reply]]] = deque(maxlen=_RECENT_CALLS)
        self._last_agent: str | None = None
        self.runs_inside = False
        """Whether the program runs in the episode's workspace."""

    @property
    def instructions(self) -> str:
        return self._session.briefing.instructions

    @property
    def tools(self) -> Sequence[ToolSchema]:
        return tools_of(self._session.briefing)

    async def call(self, call: Call) -> mcp_types.CallToolResult:
        """Have the episode's own task play a tool call, and return its result."""
        if self._closed:
            return _over()
        self._inbox.put_nowait(made := _ToolCall(call, asyncio.get_running_loop().create_future()))
        return await made.answer

    async def ask(self, request: Request) -> Reply:
        """Make a model call and record it. Raises `Refused`, `Fault` or `ContextOverflow`."""
        LEDGER.set(self._ledger)
        EPISODE.set(self._account)
        if (task := self._earlier_attempt(request)) is None:
            # Those in flight count towards a limit only once they have been answered.
            while self._calls and self._is_last_call():
                await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)
                self._calls = {each for each in self._calls if not each.done()}
            self._admit()
            # In a task of its own, so that a call that is paid for is kept if its caller leaves.
            self._calls.add(task := asyncio.create_task(self._recorded(request)))
            task.add_done_callback(lambda done: self._calls.discard(done))
            self._recent.append((request.body, task))
        await asyncio.wait([task])
        if task.cancelled():
            raise Refused("the episode is over.")
        return task.result()

    def warn(self, name: str) -> None:
        if name not in self._session.result.warnings:
            self._session.result.warnings.append(name)

    async def play(self, start: Callable[[str], Awaitable[Running]]) -> None:
        """Open the episode, `start` the program on its prompt, and play until both are over."""
        session = self._session
        opening = (await session.open()).observation.text
        limits = session.limits or EpisodeLimits()
        most = limits.max_llm_calls or max(CALLS_A_TURN * session.briefing.max_turns, FEWEST_CALLS)
        session.limits = replace(limits, max_llm_calls=most, timeout=limits.timeout or TIMEOUT)
        running = await start("\n\n".join(filter(None, (self.instructions, opening))) + "\n")
        running.exited.add_done_callback(lambda _: self._inbox.put_nowait(None))
        try:
            await self._serve(running)
            exited, unanswered = running.exited.done(), bool(self._calls)
            if self._calls and isinstance(self._fault, CostLimit):
                await asyncio.wait(self._calls)
            elif self._calls and exited:
                await asyncio.wait(self._calls, timeout=_LAST_CALLS_SECONDS)
        finally:
            self._close()
            log = encodable(redact(await running.stop(), [self.token]))
            session.add_program_log(log)
        if self._fault:
            raise self._fault
        if exited:
            await self._conclude(running.exited.result(), log, unanswered)

    async def _serve(self, running: Running) -> None:
        """Play the tool calls until the program exits, a fault stops it, or its time is up."""
        session, closing = self._session, False
        deadline = session.limits.timeout if session.limits else None
        assert deadline
        while not (self._fault or (running.exited.done() and self._inbox.empty())):
            if session.over and not closing:
                closing, deadline = True, session.seconds + CLOSING_SECONDS
            # While a call is out, it is not yet known how much of that was a wait for its server.
            if (left := deadline - session.seconds) <= 0 and not self._calls:
                if session.over:
                    self.warn("did_not_exit")
                session.end_early("time_limit")
                return
            made = None
            with suppress(TimeoutError):
                async with asyncio.timeout(max(left, _POLL_SECONDS)):
                    made = await self._inbox.get()
            if made:
                result = _over()
                try:
                    result = result if session.over else await self._step(made.call)
                finally:
                    if not made.answer.done():
                        made.answer.set_result(result)

    async def _step(self, call: Call) -> mcp_types.CallToolResult:
        session = self._session
        steps = await session.step(decision_for(session.briefing, call))
        if steps[-1].refused is None:
            self._last_error = None  # It has played on.
        elif self._last_agent:
            self._unusable.add(self._last_agent)
        truncated = session.over and session.result.status == "truncated"
        info = {"turn": session.result.of().turns, "truncated": truncated}
        return protocol.turn_result(steps[-1], sum(s.reward for s in steps), session.over, info)

    def _earlier_attempt(self, request: Request) -> asyncio.Task[Reply] | None:
        """Return the call that an SDK gave up waiting for, if this request is its retry."""
        body, attempt = request.body, request.headers.get("X-Stainless-Retry-Count", "0")
        if attempt == "0" or not isinstance(body, dict) or body.get("stream"):
            return None
        sound = (
            (b, t) for b, t in self._recent if not (t.done() and (t.cancelled() or t.exception()))
        )
        return next((task for earlier, task in sound if earlier == body), None)

    def _is_last_call(self) -> bool:
        with suppress(Fault):
            return self._session.limit_reached(len(self._calls)) == "max_llm_calls"
        return False

    def _admit(self) -> None:
        """Raise `Refused` unless another model call may be made."""
        session = self._session
        try:
            ending = session.limit_reached(len(self._calls))
        except Fault as fault:
            ending, self._fault = fault.cause, fault
        if ending and not self._fault:
            session.end_early(ending)
        self._closing_calls += session.over
        if ending or self._closed or self._fault or self._closing_calls > CLOSING_CALLS:
            self._inbox.put_nowait(None)
            raise Refused(f"the episode is over ({ending or session.result.ending}).")

    async def _recorded(self, request: Request) -> Reply:
        session, mends = self._session, request.agent in self._unusable
        try:
            reply = await self._gateway.answer(request)
        except Exception as error:
            self._note_failure(request, error)
            raise
        session.record(reply.exchange)
        self._answered, self._last_error = self._answered + 1, None
        self._last_agent = request.agent
        if is_unusable(reply, takes_replies=session.briefing.replies):
            self._unusable.add(request.agent)
        elif mends:
            self._unusable.discard(request.agent)
        return reply

    def _note_failure(self, request: Request, error: Exception) -> None:
        body, session = request.body, self._session
        listed = body.get(DIALECTS[request.dialect].MESSAGES) if isinstance(body, dict) else None
        if isinstance(body, dict) and listed and objects(listed) == listed:
            failed = Exchange(body, {}, 0.0, 1, request.agent, error=redact(str(error)), cost=0.0)
            failed.dialect = request.dialect
            session.record(failed)
        self._last_error = error
        passes = isinstance(error, Fault) and error.cause in _OF_THE_REQUEST
        if not (passes or isinstance(error, ContextOverflow) or session.over):
            self._fault = self._fault or error
            self._inbox.put_nowait(None)

    def _close(self) -> None:
        """Take no more calls, and drop those that are under way."""
        self._closed = True
        while not self._inbox.empty():
            if (made := self._inbox.get_nowait()) and not made.answer.done():
                made.answer.set_result(_over())
        for task in self._calls:
            task.cancel()

    async def _conclude(self, ended: Exit, log: str, unanswered: bool) -> None:
        """End the episode as the program's exit says, unless it was over by then."""
        session, error = self._session, self._last_error
        answer = ended.output.removesuffix("\n").replace(self.token, "[hidden]")
        if ended.left_children and ended.status is not None:
            self.warn("left_children")
        if ended.status == 0 and not (self._answered or error or unanswered):
            self.warn("no_model_calls")
        if session.over:
            return
        if ended.status is None:
            session.end_early("output_limit")
        elif isinstance(error, Fault) and error.cause == "bad_request" and self._unusable:
            session.end_early("unusable_reply")  # Strict servers refuse a broken call in a history.
        elif isinstance(error, Fault):
            raise type(error)(error.cause, f"the program gave up after its model failed: {error}")
        elif isinstance(error, ContextOverflow) and not self._answered:
            raise error
        elif unanswered:
            raise Fault("request_timeout", "the program left before its model had answered.")
        elif ended.status == 0 and session.briefing.replies and answer.strip():
            await session.step(Decision(reply=answer))
        elif error:
            session.end_early("context_overflow")
        elif self.runs_inside and self._answered and not 0 <= ended.status <= _BY_SIGNAL:
            session.end_early("program_killed")  # By its model's command, or at a limit.
        elif ended.status and self._unusable:
            session.end_early("unusable_reply")
        elif ended.status:
            raise self._crash(ended.status, log)
        session.end_early("player_stopped")

    def _crash(self, status: int, log: str) -> Fault:
        words = re.sub(r"\s+", " ", log.strip().rpartition("\n")[2])[-300:].rstrip(".")
        said = f": {words}." if words else "."
        has_played = self._answered or self._session.has_played
        said += _INSIDE if self.runs_inside and not has_played else ""
        if status in _NOT_STARTED and not has_played:
            return Fault(
                "program_not_started", f"the program could not start{said} Check --program."
            )
        if "wrong_token" in self._session.result.warnings:
            return Fault("wrong_token", f"the program used a key that is not its episode's{said}")
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        return Fault("program_crashed", f"the program {how}{said}")


def _over() -> mcp_types.CallToolResult:
    return protocol.error_result("session_finished", "the episode is over.", done=True)
