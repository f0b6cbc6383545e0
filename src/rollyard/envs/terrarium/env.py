"""Terrarium as a tool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import add
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from rollyard.batch.worlds import Autoreset, Results, Worlds
from rollyard.core.controls import Controls, Senses
from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.evaluation import BatchPlayer, Table, Trials
from rollyard.core.pictures import Frame
from rollyard.core.record import Result
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Script, Tool, player
from rollyard.core.wasted_turns import on_wasted_turn
from rollyard.envs.terrarium import evaluation, text
from rollyard.envs.terrarium.commands import commands
from rollyard.envs.terrarium.engine.batched import RESOURCES
from rollyard.envs.terrarium.engine.reward import PARTS
from rollyard.envs.terrarium.engine.rules import SPELL, Cause, Mode, names
from rollyard.envs.terrarium.episode_metrics import episode_metrics
from rollyard.envs.terrarium.evaluation import LEAD_IN, TRIAL
from rollyard.envs.terrarium.options import Options
from rollyard.envs.terrarium.parser import parse
from rollyard.envs.terrarium.views import Batch, steer, taught
from rollyard.util.machine import cores

if TYPE_CHECKING:
    Probe = str
else:
    Probe = Literal[(*names(Mode), "commands")]

_UNDERSTOOD, _MISSED = -2, -1
"""Directives are counted in these places, after each action's ticks."""
_IDLE = ("wait", "wait_watch", "rest")
"""A wasted turn plays the first of these that is offered."""
_COUNT_BYTES = 8
_SHAPING = (
    *("observation", "actions", "action_set", "radius", "memory_steps", "include_smell"),
    "condition_on_command",
)


@dataclass(kw_only=True, eq=False)
class Terrarium(Options, Env):
    """Keep a small creature alive, and do what its user asks when you can afford to.

    Food, water and energy run down from 1; at 0, each drains health. So does a temperature under
    0.2 or over 0.8. Nights are cold, except in a shelter or at home, and hot ground burns by day.
    Threats chase what they see: run, hide in cover, or reach shelter. You see further ahead than
    behind, and soon forget. Staying alive pays, as do meeting needs and doing what was asked.
    """

    version = "2"
    isolation = "inline"
    history_turns = 4
    default_count = 120
    open_options = (*Options.__dataclass_fields__, "image", "parse_commands", "probe")

    image: bool = False
    parse_commands: bool = True
    probe: Probe | None = None

    def __post_init__(self) -> None:
        if self.probe:
            self.max_steps, self.social_directive_chance = LEAD_IN + TRIAL, 0.0
        self.max_turns = self.max_steps
        self._worlds = Worlds(self.engine(), 1, Autoreset.NEVER, threads=1)
        self._offered = self.offered
        _load_kernels(self.observation)

    def instructions(self) -> str:
        notes = {each.name.lower(): note for each, note in text.INTENT_NOTES.items()}
        listed = (f"{name} ({notes[name]})" if name in notes else name for name in self._offered)
        how = (
            "An intent finds its own way, eats or drinks on arrival, and explores if it knows none."
            if self.actions == "motor"
            else "You can eat or drink from the cell underfoot, or one beside it."
        )
        return f"{super().instructions()}\n\nActions: {', '.join(listed)}. {how}\n\n{text.LEGEND}"

    def tools(self) -> Sequence[Tool]:
        return (_act_tool(tuple(self._offered)),)

    def reset(self, seed: int) -> Observation:
        self._attach(self._worlds.reset([seed]))
        self._counts = [0] * (len(self.action_names) + 2)
        self._words = ""
        if self.probe:
            self._words = self._plan(self._world)
        return self._observe("")

    def act(self, action: str, ticks: int = 1, directive: str | None = None) -> Step:
        """Play an action for that many ticks, after setting the directive if one is given."""
        news, world = "", self._world
        if directive is not None and (mode := parse(directive)) is not None:
            steer(self._worlds, mode)
            self._counts[_UNDERSTOOD] += 1
        elif directive is not None:
            news = "That directive was not understood.\n"
            self._counts[_MISSED] += 1
        chosen, parts, played = np.array([self._offered[action]]), [0.0] * len(PARTS), 0
        while played < ticks:
            results = self._results = self._worlds.step(chosen)
            parts = [*map(add, parts, world["parts"].tolist())]
            played += 1
            if (dead := results.terminated.item()) | (late := results.truncated.item()):
                break
        self._counts[self._offered[action]] += played
        if dead:
            news += f"You died: {Cause(world['cause']).name.lower()}.\n"
        named = dict(zip(PARTS, parts, strict=True))
        seen = self._observe(news)
        return Step(seen, sum(named.values()), dead, truncated=late, parts=named, env_steps=played)

    @on_wasted_turn
    def _wait(self) -> Step:
        return self.act(next(name for name in _IDLE if name in self._offered))

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        """The teacher. It knows only what the creature has seen."""
        actions = self.action_names
        while True:
            yield Call("act", {"action": actions[taught(self._worlds).item()]})

    @player
    def two_rules(self, observation: Observation, rng: Random) -> Script:
        """Shelters when hot or cold, and otherwise serves its lowest need."""
        actions = self.action_names
        while True:
            yield Call("act", {"action": actions[taught(self._worlds, two_rules=True).item()]})

    def metrics(self) -> Mapping[str, float]:
        *chosen, understood, missed = self._counts
        info, is_probe = self._results.infos[0], bool(self.probe)
        metrics = episode_metrics(self, self._world, info, chosen, is_probe=is_probe)
        if understood or missed:
            metrics["directives_understood"] = understood / (understood + missed)
        return metrics

    async def evaluation(self, trials: Trials) -> Sequence[Table]:
        return () if self.probe else await evaluation.evaluate(self, trials)

    def __rollyard_play_batch__(self, results: Sequence[Result], choose: BatchPlayer) -> None:
        """Play an episode for each pending result at once, and fill it in as tool play would."""
        count, engine = len(results), self._worlds.engine
        worlds = Worlds(engine, count, Autoreset.NEVER, cores())
        now = worlds.reset([each.seed for each in results])
        for world in worlds.states("act") if self.probe else ():
            self._plan(world)
        going, returns = np.arange(count), np.zeros(count)
        actions, chosen = np.zeros(count, np.int64), np.zeros((count, engine.actions), np.int64)
        for _ in range(self.max_steps):
            actions[going] = choose(now.observations, engine.action_mask, going)
            chosen[going, actions[going]] += 1
            now = worlds.step(actions)  # A world whose creature has died stays as it is.
            returns += now.rewards
            if not len(going := going[~now.terminated[going]]):
                break
        ends = zip(results, worlds.states("act"), now.infos, chosen.tolist(), returns, strict=True)
        for result, world, info, ticks, total in ends:
            metrics = episode_metrics(self, world, info, ticks, is_probe=bool(self.probe))
            result.metrics = {name: float(value) for name, value in metrics.items()}
            result.status = "terminated" if world["cause"] else "truncated"
            result.total_reward, result.turns, result.env_steps = float(total), *[sum(ticks)] * 2

    def controls(self) -> Controls:
        options = {name: getattr(self, name) for name in Options.__dataclass_fields__}
        calls = [Call("act", {"action": name}) for name in self.action_names]
        mask = self._worlds.engine.action_mask

        def actions_of(call: Call) -> list[int]:
            return [self._offered[call.arguments["action"]]] * int(call.arguments.get("ticks", 1))

        return Controls(
            batch=lambda count: Batch(count, "SameStep", threads=1, **options),
            sense=lambda: Senses(self._results.observations[0], mask, calls),
            actions_of=actions_of,
            options={name: options[name] for name in _SHAPING},
            metrics=lambda info, died: dict.fromkeys(
                ("survived", f"survived/{info['profile']}"), not died
            ),
        )

    def render(self) -> Frame:
        return self._worlds.render()[0]

    def snapshot(self) -> bytes:
        return np.array(self._counts, "<i8").tobytes() + self._worlds.snapshot()

    def restore(self, snapshot: bytes) -> None:
        size = _COUNT_BYTES * (len(self.action_names) + 2)
        if not isinstance(snapshot, bytes):
            raise UsageError("this is not a snapshot. Pass the bytes that snapshot() returned.")
        self._worlds.restore(snapshot[size:])
        self._counts = np.frombuffer(snapshot[:size], "<i8").tolist()
        self._attach(self._worlds.look())
        self._words = _command(self._world).command if self.probe == "commands" else ""

    def _attach(self, results: Results) -> None:
        self._results = results
        self._world: np.void = self._worlds.states("act")[0]
        self._me = self._world["creature"]

    def _plan(self, world: np.void) -> str:
        """Set up a probe: some ticks in peace, and then one directive or one plain command.

        Return the command's words, if it is one.
        """
        meant, words = self.probe or "", ""
        if self.probe == "commands":
            meant, words = _command(world).mode, _command(world).command
        heard = parse(words or meant) if self.parse_commands or not words else None
        world["planned_at"], world["planned"] = LEAD_IN, Mode[meant.upper()]
        world["planned_heard"] = heard or Mode.NONE
        return words

    def _observe(self, news: str) -> Observation:
        world = self._world
        _, levels, pressure, visited, known, _, cause = self._results.infos.item()
        asked = int(world["asked"]) * self.condition_on_command
        data = {
            "resources": {
                name: round(each, 3) for name, each in zip(RESOURCES, levels.tolist(), strict=True)
            },
            "survival_pressure": round(pressure, 3),
            "visited_count": visited,
            "known_world_fraction": known,
        }
        if cause:
            data["cause"] = Cause(cause).name.lower()
        said = (self._words or text.PHRASES[Mode(asked)]) if asked else ""
        pictures = [self.render()] if self.image else ()
        return Observation(news + text.state(self._me, said), data, pictures)


def _command(world: np.void) -> Any:
    return commands().pick(int(world["seed"]))


@cache
def _act_tool(offered: tuple[str, ...]) -> Tool:
    def act(
        env: Terrarium,
        action: str,
        ticks: Annotated[int, Field(ge=1, le=SPELL)] = 1,
        directive: Annotated[
            str | None, Field(description=f"Optional. It steers the body. One of:\n{text.MEANINGS}")
        ] = None,
    ) -> Step:
        """Do one thing, for that many ticks."""
        return env.act(action, ticks, directive)

    act.__annotations__["action"] = Literal[offered]
    return Tool(act)


@cache
def _load_kernels(observation: Any) -> None:
    """Load or compile the kernels now, so that no step of an episode waits for that."""
    worlds = Worlds(Options(observation=observation).engine(), 1, Autoreset.NEVER, 1)
    worlds.reset([0])
    taught(worlds)
