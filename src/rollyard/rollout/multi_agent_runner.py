"""The runner of a `MultiAgentEnv`. It knows whose turn it is, and what each has been told."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from rollyard.core.agent_view import joined
from rollyard.core.errors import Fault, UsageError
from rollyard.core.model import POLICY, RUBRIC_JUDGE
from rollyard.core.multi_agent import MultiAgentEnv, take_told
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.record import Start
from rollyard.core.registry import authors_code
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Script, Tool
from rollyard.rollout.env_runner import (
    Closing,
    Inspection,
    LocalEnvRunner,
    Opening,
    brief,
    first_briefing,
)
from rollyard.rollout.returns import as_opening, wrong_type

_NAME = re.compile(r"\w[\w.-]{0,63}")
_TAKEN = (POLICY, RUBRIC_JUDGE, "unknown")


class MultiAgentRunner(LocalEnvRunner):
    """An `EnvRunner` whose calls are made for the agent that is to move.

    Each step that the environment took says who that is next.
    """

    _env: MultiAgentEnv

    async def inspect_env(self) -> Inspection:
        def look() -> dict[str, EnvPrompt]:
            with authors_code(f"making {self._spec.name}"):
                return {name: self._briefing_of(name) for name in self._env.agents}

        found = await super().inspect_env()
        return found._replace(briefings=await self._run("reset_error", "the constructor", look))

    async def open(self, seed: int, legacy: object = None) -> Opening:
        opening = await super().open(seed, legacy)
        self._scripts: dict[str, Script | None] = {}
        self._round: list[str] = []
        """Those who have yet to move before anyone is told anything."""
        self._wasted_turns = 0
        self._tools_of: dict[str, dict[str, Tool]] = {}
        self._release_told()
        starts = await self._run("reset_error", "instructions or tools", self._starts)
        self._env.agent = self._env.agents[-1]
        await self._next_mover()
        return replace(opening, starts=starts, first_agent=self._env.agent, plays_wasted_turns=True)

    async def call(self, call: Call) -> Step:
        return await self._settled(await super().call(call))

    async def reply(self, text: str) -> Step:
        return await self._settled(await super().reply(text))

    async def waste_turn(self) -> Step | None:
        """Return what the environment makes of the turn. After too many, the agent forfeits."""
        env, step = self._env, await super().waste_turn()
        self._wasted_turns += 1
        has_moved = step and (step.env_steps or step.done or step.truncated)
        if not has_moved and self._wasted_turns >= env.max_wasted_turns:
            rewards = {name: -env.forfeit_reward / len(env.others) for name in env.others}
            step = Step("You forfeit the game.", env.forfeit_reward, done=True, rewards=rewards)
            env.tell(f"{env.agent} forfeits the game.")
        return step and await self._settled(step)

    async def script(self, name: str, seed: int) -> Decision:
        agent = self._env.agent
        self._script, self._seen = self._scripts.get(agent), self._heard[agent]
        decision = await super().script(name, seed)
        self._scripts[agent] = self._script
        return decision

    async def snapshot(self) -> None:
        """Return nothing, so that a state is reached by playing the turns again."""

    async def finish(self) -> Closing:
        return replace(await super().finish(), final_rewards=self._final_rewards)

    def _build(self) -> MultiAgentEnv:
        super()._build()
        env, name = self._env, self._spec.name
        agents = env.agents if isinstance(env.agents, list | tuple) else ()
        is_named = all(isinstance(each, str) and _NAME.fullmatch(each) for each in agents)
        if not (agents and is_named and len({*agents}) == len(agents)):
            raise UsageError(
                f"{name}.agents is {repr(env.agents)[:100]}. Make it a tuple of different names, "
                "each of letters, digits, '_', '.' or '-'."
            )
        if taken := [each for each in agents if each in _TAKEN]:
            raise UsageError(f"{name} has an agent named '{taken[0]}', which is taken. Rename it.")
        if stray := next((t for t in env._tools if t.agent not in (None, *agents)), None):
            raise UsageError(f"tool {stray.name} is for '{stray.agent}', who is no agent. Mend it.")
        env.agent = agents[0]
        return env

    def _opening_in(self, seen: object) -> Observation:
        agents = self._env.agents
        if not isinstance(seen, Mapping):
            seen = dict.fromkeys(agents, seen)
        elif seen.keys() != {*agents}:
            # To show it to all as data might give one agent another's secrets.
            raise wrong_type("reset", seen, f"one with a key for each agent: {', '.join(agents)}")
        self._heard = {name: as_opening(seen[name]) for name in agents}
        """What each has seen since its last move began."""
        return self._heard[agents[0]]

    def _briefing_of(self, agent: str) -> EnvPrompt:
        self._env.agent = agent
        return first_briefing(self._env)

    def _starts(self) -> dict[str, Start]:
        env, starts = self._env, {}
        for agent in env.agents:
            env.agent = agent
            starts[agent] = Start(brief(env), self._heard[agent])
            self._tools_of[agent] = {tool.name: tool for tool in type(env).tools(env)}
        return starts

    async def _final_reward(self) -> float:
        env, self._final_rewards = self._env, dict[str, float]()
        for agent in env.agents:
            env.agent = agent
            self._final_rewards[agent] = await super()._final_reward()
        return 0.0

    async def _settled(self, given: Step) -> Step:
        """Return the mover's step with everyone's rewards and news, and pass the move on."""
        mover, step = self._round[0], copy(given)
        self._heard[mover] = step.observation
        if step.refused:
            return step
        rewards = dict(step.rewards or {})
        self._check_names("a Step's rewards", [*rewards])
        rewards[mover] = rewards.get(mover, 0.0) + step.reward
        step.rewards = {name: reward for name, reward in rewards.items() if reward} or None
        is_over = step.done or step.truncated
        if step.env_steps:
            self._wasted_turns = 0
            del self._round[0]
        if is_over or not self._round:
            step.told = self._release_told() or None
        if not is_over:
            self._env.agent = mover
            await self._next_mover()
            step.next_agent = self._env.agent
        return step

    async def _next_mover(self) -> None:
        env = self._env
        if not self._round:
            named = await self._run("hook_error", "to_move", partial(type(env).to_move, env))
            names = [named] if isinstance(named, str) else named
            if not (isinstance(names, list | tuple) and names):
                raise wrong_type("to_move", named, "an agent's name, or a list of one or more")
            self._check_names("to_move", names)
            self._round = [*dict.fromkeys(names)]
        env.agent = self._round[0]
        self._tools = self._tools_of[env.agent]

    def _release_told(self) -> dict[str, Observation]:
        told: dict[str, Observation] = {}
        for name, seen in take_told(self._env):
            self._check_names("tell", [name])
            if not isinstance(seen.text, str):
                raise Fault("bad_return", "tell was given neither text nor an Observation.")
            told[name] = joined(told[name], seen) if name in told else seen
            self._heard[name] = joined(self._heard[name], seen)
        return told

    def _check_names(self, where: str, names: Sequence[object]) -> None:
        if strays := [each for each in names if each not in self._env.agents]:
            agents = ", ".join(self._env.agents)
            raise Fault("bad_return", f"{where} named {strays[0]!r}. The agents are: {agents}.")
