"""An episode's environment in a session on a rollyard server, while its policy stays here."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from rollyard.core.ask import Answerer
from rollyard.core.errors import FatalFault, Fault, UsageError
from rollyard.core.model import Exchange
from rollyard.core.policy import Decision, EnvPrompt, ToolSchema
from rollyard.core.step import Call, Observation, Step
from rollyard.models.pool import ModelPool
from rollyard.rollout.env_runner import Closing, Opening
from rollyard.rollout.session import Session
from rollyard.taskapp.client import AsyncClient, TaskAppError
from rollyard.util.json import JsonObject

_AGENTS_FAULT = ("unknown_tool", "bad_arguments")
_STEP_ARGUMENTS = ("reward", "done", "truncated", "parts", "achievements", "env_steps")


class RemoteEnvRunner:
    """An `EnvRunner` whose environment is on a server."""

    answerer: Answerer

    def __init__(self, client: AsyncClient, info: JsonObject, config: JsonObject) -> None:
        self.models = ModelPool()
        self._client, self._info, self._config = client, info, config
        self._env, self._id = info["environment"], ""
        self._earned = 0.0

    async def open(self, seed: int, legacy: object = None) -> Opening:
        try:
            opened = await self._client.initialize(self._env, seed, **self._config)
        except TaskAppError as error:
            if error.status and 400 <= error.status < 500 and error.status != 429:
                raise FatalFault(error.cause, str(error)) from None
            raise
        self._id, tools = opened["env_id"], tuple(ToolSchema(**each) for each in opened["tools"])
        replies, turns = self._info["action_space"]["replies"], self._info["limits"]["max_turns"]
        briefing = EnvPrompt(opened["instructions"], tools, replies, turns)
        return Opening(briefing, _observation(opened["observation"]), None)

    async def call(self, call: Call) -> Step:
        return await self._step({"tool_name": call.tool, "arguments": call.arguments})

    async def reply(self, text: str) -> Step:
        return await self._step({"reply": text})

    async def turn(self, decision: Decision) -> tuple[list[Step], JsonObject]:
        """Play a whole turn, and return its steps and the server's `info`."""
        calls = [{"tool": each.tool, "arguments": each.arguments} for each in decision.calls]
        given = {
            "calls": calls,
            "reply": decision.reply,
            "unusable": decision.unusable or "no_call",
        }
        try:
            outcome = await self._client._to_env(self._env, "turn", env_id=self._id, **given)
        except TaskAppError as error:
            raise _as_local(error) from None
        steps = []
        for each in outcome["steps"]:
            seen = _observation(each["observation"])
            steps.append(Step(seen, **{name: each[name] for name in _STEP_ARGUMENTS}))
            steps[-1].refused = each["refused"]
            self._earned += each["reward"]
        return steps, outcome["info"]

    async def finish(self) -> Closing:
        ending, self._id = await self._client.terminate(self._env, self._id), ""
        if ending["return"] is None:
            raise Fault("server_failed", f"the server failed the episode: {ending.get('failure')}")
        return Closing(ending["return"] - self._earned, ending["metrics"], None)

    async def interrupt(self) -> None:
        pass

    async def close(self) -> None:
        if self._id:
            with suppress(TaskAppError):
                await self._client.terminate(self._env, self._id)

    async def _step(self, action: JsonObject) -> Step:
        try:
            outcome = await self._client.step(self._env, self._id, action)
        except TaskAppError as error:
            if error.cause not in _AGENTS_FAULT:
                raise _as_local(error) from None
            outcome = {"observation": {"text": f"Error: {error.error['message']}"}} | error.error
        info = outcome["info"]
        step = Step(
            _observation(outcome["observation"]),
            outcome["reward"],
            outcome["done"] and not info["truncated"],
            truncated=info["truncated"],
            parts=info.get("reward_parts"),
            achievements=info.get("achievements", ()),
            env_steps="refused" not in info,
        )
        step.refused = info.get("refused")
        self._earned += step.reward
        return step

    async def _unsupported(self, *arguments: Any, **named: Any) -> NoReturn:
        raise UsageError("a served environment can only be played through its tools.")

    inspect_env = waste_turn = bequeath = script = restart_script = _unsupported
    sense = render = snapshot = restore = give_back = _unsupported


class RemoteSession(Session):
    """A session whose turns the server plays whole, so that each counts as it would here."""

    runner: RemoteEnvRunner

    async def step(
        self,
        decision: Decision,
        recorded: Iterable[Exchange] | None = None,
        stored: Sequence[Step] = (),
    ) -> list[Step]:
        if decision.stop:
            return await super().step(decision)
        self._trace.add(decision)
        self.result.turns += 1
        steps, info = await self.runner.turn(decision)
        self._count_unusable(decision, steps)
        for step in steps:
            self._count(step)
        if "ending" in info:
            self.end(info["status"], info["ending"])
        return steps


def _as_local(error: TaskAppError) -> Fault:
    """Return a server's error as the fault that it would be here.

    One in scoring, or in another seat's turn, comes in answer to the model's call. It must not
    pass for a crash of that.
    """
    if error.cause == "bad_input":
        return FatalFault(error.cause, str(error))
    return Fault("server_failed", str(error)) if error.error.get("after_turn") else error


def _observation(seen: JsonObject) -> Observation:
    data = {name: value for name, value in seen.items() if name not in ("text", "pictures")}
    return Observation(seen["text"], data or None)
