"""The environment runner: it hosts one instance, and validates and times every call to it."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NamedTuple, Protocol

from rollyard.core.ask import ANSWERER, Answerer, Ask
from rollyard.core.controls import Controls, Senses
from rollyard.core.env import Env
from rollyard.core.errors import (
    BadArguments,
    Fault,
    RollyardError,
    ToolError,
    UsageError,
    as_fault,
    did_you_mean,
)
from rollyard.core.multi_agent import MultiAgentEnv
from rollyard.core.pictures import Frame
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Start
from rollyard.core.registry import authors_code
from rollyard.core.spec import EnvSpec, tasks_of
from rollyard.core.step import Call, FileChanges, Observation, Step
from rollyard.core.tasks import Tasks
from rollyard.core.tools import Script, Tool
from rollyard.core.wasted_turns import wasted_turn_method
from rollyard.models.pool import ModelPool
from rollyard.rollout.returns import as_opening, as_step, finite, wrong_type
from rollyard.rollout.threads import Dispatcher, ThreadDispatcher
from rollyard.util import heartbeat
from rollyard.util.timeouts import CallTimeout, Interrupted, time_limit, with_watchdog_async

_UNWIND_SECONDS = 0.5
"""How long a call that was given up on gets to return, before `close` does without it."""


@dataclass(frozen=True, slots=True)
class Opening:
    """The start of an episode: the prompt, the first observation and the task's id."""

    briefing: EnvPrompt
    observation: Observation
    task_id: str | None
    inherited: object = None
    plays_wasted_turns: bool = False
    starts: Mapping[str, Start] = field(default_factory=dict)
    first_agent: str = ""
    """With several agents: how each begins, and who moves first."""


class Inspection(NamedTuple):
    """What an instance tells before it is reset. With several agents, each has a briefing."""

    briefing: EnvPrompt
    tasks: Tasks[Any] | None
    briefings: Mapping[str, EnvPrompt] = {}


@dataclass(frozen=True, slots=True)
class Closing:
    """The end of an episode: the final reward, the metrics and the rubric's reference."""

    final_reward: float
    metrics: dict[str, float]
    reference: object
    files: FileChanges | None = None
    """In a workspace, what changed after the last turn."""
    warnings: tuple[str, ...] = ()
    final_rewards: Mapping[str, float] = field(default_factory=dict)
    """With several agents, each one's."""


class EnvRunner(Protocol):
    """What the episode loop asks of an environment, wherever it runs. Each may raise `Fault`."""

    models: ModelPool
    answerer: Answerer
    """Set by the episode loop. It answers each `Ask` of the environment's."""

    async def inspect_env(self) -> Inspection: ...
    async def open(self, seed: int, legacy: object = None) -> Opening: ...
    async def call(self, call: Call) -> Step: ...
    async def give_back(self, call: Call | None, files: FileChanges) -> None: ...
    async def reply(self, text: str) -> Step: ...
    async def waste_turn(self) -> Step | None: ...
    async def bequeath(self) -> object: ...
    async def script(self, name: str, seed: int) -> Decision: ...
    async def restart_script(self) -> None: ...
    async def sense(self) -> Senses: ...
    async def render(self) -> Frame | None: ...
    async def snapshot(self) -> bytes | None: ...
    async def restore(self, snapshot: bytes) -> None: ...
    async def finish(self) -> Closing: ...
    async def interrupt(self) -> None: ...
    async def close(self) -> None: ...


class LocalEnvRunner:
    """An instance of an environment in this process.

    Hooks are looked up on the class, as `self.metrics = {}` is an easy thing to write.
    """

    answerer: Answerer
    _env: Env
    _tools: dict[str, Tool]
    _seen: Observation

    def __init__(
        self,
        spec: EnvSpec,
        dispatcher: Callable[[], Dispatcher],
        seconds: float | None,
        on_error: Callable[[BaseException], None] | None = None,
        models: ModelPool | None = None,
    ) -> None:
        self.models = models or ModelPool()
        self._on_error = on_error
        self._spec = spec
        self._dispatcher = dispatcher()
        self._seconds = seconds
        self._script: Script | None = None
        self._controls: Controls | None = None
        self._closable = self._closing = self._hung = False
        self._asking = asyncio.Lock()
        self._ask_fault: RollyardError | None = None
        self._model_faults: list[RollyardError] = []
        self._slot = heartbeat.slot(seconds)

    async def inspect_env(self) -> Inspection:
        """Look at an instance that is never reset. What is wrong with it is a `UsageError`."""

        def look() -> Inspection:
            with authors_code(f"making {self._spec.name}"):
                env = self._build()
                wasted_turn_method(self._spec.cls)
                return Inspection(first_briefing(env), tasks_of(env))

        return await self._run("reset_error", "the constructor", look)

    async def open(self, seed: int, legacy: object = None) -> Opening:
        """Build the instance and reset it. `legacy` is what the previous episode left."""
        env = await self._run("reset_error", "the constructor", self._build)
        inherited = await self._copy_of("inherit", await self._hook("inherit", deepcopy(legacy)))
        seen = await self._play("reset_error", "reset", partial(type(env).reset, env, seed))
        self._seen = self._opening_in(seen)
        briefing = await self._run("reset_error", "instructions or tools", partial(brief, env))
        self._tools = {tool.name: tool for tool in type(env).tools(env)}
        tasks = tasks_of(env)
        if tasks and tasks.file and self._spec.data_hash not in (None, tasks.digest):
            # A task may carry the hash of other data, such as an index that it asks about.
            options = self._spec.options.values()
            files = [Path(tasks.file), *(each for each in options if isinstance(each, Path))]
            named = " or ".join(dict.fromkeys(str(each.absolute()) for each in files))
            raise UsageError(f"{named} was edited while in use. Restore it, or start afresh.")
        task_id = tasks.pick(seed).id if tasks else None
        self._wasted = wasted_turn_method(self._spec.cls)
        return Opening(briefing, self._seen, task_id, inherited, self._wasted is not None)

    async def call(self, call: Call) -> Step:
        """Run a tool. An unknown tool or bad arguments give a refused step, not an error."""
        if (tool := self._tools.get(call.tool) or self._as_written(call.tool)) is None:
            name, known = call.tool[:100], ", ".join(self._tools) or "none"
            message = f"there is no tool '{name}'.{did_you_mean(name, self._tools)} Tools: {known}."
            return self._refuse("unknown_tool", message)
        try:
            arguments = tool.validate(call.arguments)
        except BadArguments as error:
            return self._refuse("bad_arguments", f"bad arguments for {tool.name}: {error}.")
        return await self._step(f"tool {tool.name}", partial(tool.method, self._env, **arguments))

    async def give_back(self, call: Call | None, files: FileChanges) -> None:
        """Take a stored call's file changes in place of running it. Only a workspace has any."""
        raise Fault("diverged", f"{self._spec.name} has no workspace for the stored files.")

    async def reply(self, text: str) -> Step:
        if type(self._env).reply is Env.reply:
            return self._refuse("no_call", "plain text is not an answer here. Call a tool.")
        return await self._step("reply", partial(type(self._env).reply, self._env, text))

    async def waste_turn(self) -> Step | None:
        """Return what the environment makes of a wasted turn, or None if the turn is free."""
        method, culprit = self._wasted, "the @on_wasted_turn method"
        value = method and await self._play("hook_error", culprit, partial(method, self._env))
        if value is None:
            return None
        step = as_step(value, culprit)
        if step.observation.text:
            self._seen = step.observation
        return step

    async def bequeath(self) -> object:
        return await self._copy_of("bequeath", await self._hook("bequeath"))

    async def _copy_of(self, hook: str, value: object) -> object:
        """Return a copy of a hook's value, as the instance may go on to change its own."""
        if value is None:
            return None
        return await self._run("not_json", f"copying {hook}'s value", partial(deepcopy, value))

    async def script(self, name: str, seed: int) -> Decision:
        """Return the next decision of the environment's scripted player of that name."""

        def advance() -> object:
            try:
                if self._script is None:
                    start = getattr(type(self._env), name)
                    self._script = start(self._env, self._seen, Random(seed))
                    return next(self._script)
                return self._script.send(self._seen)
            except StopIteration:
                return Decision(stop=True)

        match await self._run("policy_error", f"player {name}", advance):
            case Call() as call:
                return Decision((call,))
            case str() as text:
                return Decision(reply=text)
            case Decision() as decision:
                return decision
            case other:
                raise wrong_type(f"player {name}", other, "a Call or text")

    async def restart_script(self) -> None:
        self._script = None

    async def sense(self) -> Senses:
        """Return the present state as a network takes it."""
        self._controls = self._controls or await self._hook("controls")
        if self._controls is None:
            raise UsageError(f"{self._spec.name} has no view for a network. Choose another policy.")
        return await self._run("hook_error", "its controls", self._controls.sense)

    async def render(self) -> Frame | None:
        return await self._hook("render")

    async def snapshot(self) -> bytes | None:
        return await self._hook("snapshot")

    async def restore(self, snapshot: bytes) -> None:
        restore = partial(type(self._env).restore, self._env, snapshot)
        await self._run("hook_error", "restore", restore)

    async def finish(self) -> Closing:
        """Collect the final reward, the metrics and the reference."""
        reward = await self._final_reward()
        metrics = await self._hook("metrics")
        if not hasattr(metrics, "items"):
            raise wrong_type("metrics", metrics, "a dict of numbers")
        named = {str(k): finite(v, "bad_metric", f"metric {k}") for k, v in metrics.items()}
        return Closing(reward, named, await self._hook("reference"))

    async def interrupt(self) -> None:
        """End the call under way, if there is one, so that `close` need not wait for it."""
        heartbeat.note_abandoned_call()
        if self._closing and not await self._dispatcher.is_free(0):
            self._closable = False
            await self._dispatcher.is_free(self._seconds)
        elif not await self._dispatcher.is_free(_UNWIND_SECONDS):
            self._dispatcher.interrupt()
            if not await self._dispatcher.is_free(_UNWIND_SECONDS):
                # The run is ending, so this is the last chance to free what the instance holds.
                self._dispatcher = ThreadDispatcher()
        self._hung = False

    async def close(self) -> None:
        try:
            # A thread that is still inside the instance could meet what `close` has freed.
            if self._closable and (
                not self._hung or await self._dispatcher.is_free(_UNWIND_SECONDS)
            ):
                self._closing = True
                await self._hook("close")
        except RollyardError:
            self._release()
            raise
        self._release()

    def _opening_in(self, seen: object) -> Observation:
        return as_opening(seen)

    async def _final_reward(self) -> float:
        return finite(await self._hook("final_reward"), "bad_reward", "final_reward")

    def _as_written(self, name: str) -> Tool | None:
        """Return the tool that its author gave this name, which model servers would refuse."""
        return next((each for each in self._tools.values() if each.written_name == name), None)

    def _release(self) -> None:
        self._closable = False
        self._dispatcher.close()
        # So that what the instance holds, such as a server's process, ends now.
        for name in ("_env", "_tools"):
            vars(self).pop(name, None)
        if self._slot:
            self._slot.release()
            self._slot = None

    def _build(self) -> Env:
        self._env, self._closable = self._spec.build(), True
        return self._env

    async def _step(self, culprit: str, work: Callable[[], Any]) -> Step:
        try:
            value = await self._run("tool_error", culprit, work)
            if type(value) is not Step:
                value = await self._drain("tool_error", culprit, value)
        except ToolError as error:
            return self._refuse("tool_refused", str(error))
        step = as_step(value, culprit, numbers=culprit != "reply")
        if step.rewards and not isinstance(self._env, MultiAgentEnv):
            raise Fault("bad_return", f"{culprit} gave rewards by name. One agent takes reward=.")
        self._seen = step.observation
        return step

    async def _play(self, cause: str, culprit: str, work: Callable[[], Any]) -> Any:
        """Run a method to its end. If it is a generator, each `Ask` that it yields is answered."""
        return await self._drain(cause, culprit, await self._run(cause, culprit, work))

    async def _drain(self, cause: str, culprit: str, value: Any) -> Any:
        """Return a method's result. A generator is run to its end, with each `Ask` answered."""
        if type(value) is AsyncGeneratorType:
            return await self._run(cause, culprit, partial(_until_result, value))
        if type(value) is not GeneratorType:
            return value
        text = None
        while True:
            ask, result = await self._run(cause, culprit, partial(_resumed, value, text))
            if ask is None:
                return result
            text = await self.answerer(ask)

    def _refuse(self, cause: str, message: str) -> Step:
        step = Step.refusal(cause, message)
        self._seen = step.observation
        return step

    async def _hook(self, name: str, *arguments: object) -> Any:
        """Call an `Env` hook. One that is not overridden skips the dispatcher."""
        hook = getattr(type(self._env), name)
        if hook is getattr(Env, name):
            return hook(self._env, *arguments)
        run = self._play if name == "final_reward" else self._run
        return await run("hook_error", name, partial(hook, self._env, *arguments))

    async def _run(self, cause: str, culprit: str, work: Callable[[], Any]) -> Any:
        """Run an author's code within the timeout. Whatever it raises leaves as a `Fault`."""
        try:
            tracked = partial(self._slot.call, culprit, work) if self._slot else work
            # To call an async method runs none of it, so that needs no thread.
            is_async = inspect.iscoroutinefunction(work)
            value = work() if is_async else await self._dispatcher.run(tracked, self._seconds)
            if type(value) is not Step and type(value) is not Ask and inspect.isawaitable(value):
                value = await self._await(culprit, value)
            return value
        except Fault as fault:
            if not (fault.traceback or fault in self._model_faults):
                # It also tells a replay that the environment's own code failed the episode.
                fault.traceback = as_fault(fault, cause, culprit).traceback
            raise
        except (RollyardError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if isinstance(error, ToolError) and cause == "tool_error":
                raise
            if isinstance(error, CallTimeout):
                self._hung = True
                heartbeat.note_abandoned_call()
                raise hung(culprit, self._seconds) from None
            task = asyncio.current_task()
            if isinstance(error, Interrupted) or (task and task.cancelling()):
                raise asyncio.CancelledError from None
            if self._on_error:
                self._on_error(error)
            raise as_fault(error, cause, culprit) from None

    async def _await(self, culprit: str, work: Awaitable[Any]) -> Any:
        """Await an author's coroutine. The time that a model takes to answer it is not counted."""
        around = partial(self._slot.call, culprit) if self._slot else None
        before = ANSWERER.set(self._answer_awaited)
        try:
            async with time_limit(self._seconds, paused=self._asking.locked):
                return await with_watchdog_async(work, self._seconds, around)
        finally:
            ANSWERER.reset(before)
            # The method may have caught it, and gone on to give a score.
            if fault := self._ask_fault:
                self._ask_fault = None
                raise fault

    async def _answer_awaited(self, ask: Ask) -> str:
        # One at a time, so that a replay meets them in the order in which they were recorded.
        async with self._asking:
            try:
                return await self.answerer(ask)
            except RollyardError as fault:
                self._ask_fault = fault
                self._model_faults.append(fault)
                raise


def _resumed(method: Generator[Any, Any, Any], text: str | None) -> tuple[Ask | None, object]:
    """Return the next `Ask` of a generator, or else its result."""
    try:
        asked = method.send(text)
    except StopIteration as finished:
        return None, finished.value
    if not isinstance(asked, Ask):
        raise TypeError(f"a tool may yield only an Ask, and not a {type(asked).__name__}")
    return asked, None


async def _until_result(method: AsyncGenerator[Any, Any]) -> object:
    """Return the first thing but an `Ask` that an async generator yields: it can return nothing."""
    try:
        value = await method.asend(None)
        while isinstance(value, Ask):
            value = await method.asend(await value)
        return value
    except StopAsyncIteration:
        raise TypeError("an async method that yields an Ask must yield its result too") from None
    finally:
        await method.aclose()


def brief(env: Env) -> EnvPrompt:
    """Return what an agent is told about this instance: its instructions, tools and limits."""
    cls = type(env)
    tools = tuple(tool.schema for tool in cls.tools(env))
    replies = cls.reply is not Env.reply
    if not (isinstance(env.max_turns, int) and env.max_turns > 0):
        raise UsageError(f"{cls.__name__}.max_turns is {env.max_turns!r}. Make it a count.")
    return EnvPrompt(cls.instructions(env), tools, replies, env.max_turns, env.history_turns)


def first_briefing(env: Env) -> EnvPrompt:
    """Return the prompt of an instance that has not been reset.

    If its instructions or tools need what `reset` sets, the class's own stand in.
    """
    try:
        return brief(env)
    except AttributeError:
        tools = tuple(tool.schema for tool in Env.tools(env))
        return EnvPrompt(
            Env.instructions(env), tools, type(env).reply is not Env.reply, env.max_turns
        )


def hung(culprit: str, seconds: float | None) -> Fault:
    """Return the fault for a call that exceeded its timeout."""
    remedy = "If it is only slow, raise --tool-timeout."
    return Fault("timeout", f"{culprit} did not return within {seconds:g} s. {remedy}")
