"""Emerald as a tool."""

import logging
import zlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from rollyard.core.env import Env, describe
from rollyard.core.errors import UsageError
from rollyard.core.pictures import Frame
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tools import Script, Tool, player, tool
from rollyard.core.wasted_turns import on_wasted_turn
from rollyard.envs.emerald import picture, scenarios
from rollyard.envs.emerald.additions import EmeraldAdditions
from rollyard.envs.emerald.assets import CARTRIDGE, assets_of
from rollyard.envs.emerald.console import Console, ConsoleSnapshot
from rollyard.envs.emerald.emulator import find_core
from rollyard.envs.emerald.macros import MOST_FRAMES, USUAL_FRAMES, Macro, frames_for, keys_of
from rollyard.envs.emerald.observation import observe
from rollyard.envs.emerald.progress import STEP, Progress, Shaping, legacy_parts
from rollyard.envs.emerald.scenarios import Scenario
from rollyard.envs.emerald.scripted import STRIDE, next_macro
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject

Frames = Annotated[int, Field(ge=1, le=MOST_FRAMES)]
Count = Annotated[int, Field(ge=1)]

_FIRST_FRAMES, _DELAYS = 2, 32
_LOOSE_CLOCK = "The game's clock cannot be stopped on this system, so episodes may not replay."


class _Snapshot(BaseModel):
    format: Literal[1]
    scenario: str
    progress: Progress
    moment: ConsoleSnapshot


@dataclass(kw_only=True, eq=False)
class EmeraldEnv(Env):
    """Play Pokémon Emerald, and reach an objective in as few steps as you can.

    Each `emerald_macro` call holds one key for some frames, of which there are 60 a second. x grows
    to the right, and y downwards. Walk into a door to enter it. To talk, face someone and press A;
    A also moves a message on. In the game itself, a tile takes 16 frames.
    """

    version = "2"
    isolation = "process"
    history_turns = 8
    open_options = ("scenario", "frames_per_step", "shaping", "max_steps", "soft_lock_steps")
    __rollyard_additions__ = EmeraldAdditions

    scenario: str | None = None
    scenarios: Path | None = None
    frames_per_step: Frames = USUAL_FRAMES
    shaping: Shaping = "default"
    max_steps: Count | None = None
    soft_lock_steps: Count | None = None
    core: Path | None = None

    def __post_init__(self) -> None:
        known = scenarios.load(self.scenarios and Path(self.scenarios))
        self.tasks = known.only(self.scenario) if self.scenario else known
        self.max_turns = self.max_steps or max(each.steps for each in self.tasks)
        self._console: Console | None = None
        self._objective = ""

    @classmethod
    def task_info(cls, task: Scenario) -> JsonObject:
        try:
            ready = bool(assets_of(task))
        except UsageError:
            ready = False
        return {
            "scenario": task.id,
            "objective": task.objective,
            "savestate": task.savestate and Path(task.savestate).name,
            "tags": [*task.tags],
            "milestones": [each.name for each in task.milestones],
            "max_steps": task.steps,
            "assets_ready": ready,
        }

    def instructions(self) -> str:
        return f"{describe(type(self))}\n\n{self._objective}".strip()

    def tools(self) -> Sequence[Tool]:
        return [_with_default(each, self.frames_per_step) for each in self._tools]

    def reset(self, seed: int) -> Observation:
        self.close()
        task = self._task = self.tasks.pick(seed)
        assets = assets_of(task)
        core = expanded(self.core).resolve() if self.core else find_core()
        console = self._console = Console(core, assets)
        self._practice = assets.rom == CARTRIDGE
        self._objective = f"Objective: {task.objective}"
        self.max_turns = self.max_steps or task.steps
        # A state holds no picture. The game's random numbers move on with each frame.
        console.play([0] * (_FIRST_FRAMES + (seed - (task.seed or 0)) % _DELAYS))
        if task.goal.holds(console.game):
            raise UsageError(f"the savestate of {task.id} already meets its goal. Use another.")
        self._progress = Progress()
        self._progress.advance(console.game, task)  # What is there at the start earns nothing.
        self._start = deepcopy(self._progress)
        if not (self._practice or console.emulator.clock.stopped):
            _warn(_LOOSE_CLOCK)
        seen = observe(console.game, console.png, self._objective)
        if task.start and not task.start.holds(console.game):
            save = console.game.save
            place = f"in {save.location}" if save else "before a new game"
            warning = (
                f"{task.savestate} starts {place}, and does not meet the starting condition of "
                f"{task.id}: {task.start}. The goal may be out of reach."
            )
            _warn(warning)
            seen.data = {**(seen.data or {}), "warning": warning}
        return seen

    @tool
    def emerald_macro(
        self, macro: Macro, frames: NonNegativeInt | None = None, metadata: object = None
    ) -> Step:
        """Hold a key for some frames, and let it go. `mash_a` presses A again and again."""
        console, progress, task = self._playing(), self._progress, self._task
        console.play(keys := keys_of(macro, frames_for(frames, self.frames_per_step)))
        progress.steps += 1
        progress.frames += len(keys)
        paid, reached, moved = progress.advance(console.game, task)
        parts = {"step": STEP, **paid}
        if self.shaping == "legacy":
            parts |= legacy_parts(macro, moved)
        notes = [f"Milestone: {name}." for name in reached]
        if done := task.goal.holds(console.game):
            notes.append("The objective is met.")
        if locked := not done and self._locked():
            notes.append(f"Soft lock: nothing has changed for {progress.still} steps.")
        if locked and self.shaping == "default" and progress.steps < self.max_turns:
            # Without this, to stand still would cost less than to try and fail.
            parts["soft_lock"] = STEP * (self.max_turns - progress.steps)
        return Step(
            observe(console.game, console.png, *notes),
            sum(parts.values()),
            done,
            truncated=locked or (not done and progress.steps >= self.max_turns),
            parts=parts,
            achievements=reached,
        )

    @on_wasted_turn
    def _wait(self) -> Step:
        return self.emerald_macro("noop")

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        console = self._playing()
        if not self._practice:
            raise UsageError("scripted plays only the practice course. Choose another policy.")
        while True:
            macro = next_macro(console.game, console.emulator.memory[0])
            yield Call("emerald_macro", {"macro": macro, "frames": STRIDE})

    def metrics(self) -> Mapping[str, float]:
        now, start = self._progress, self._start
        done = self._task.goal.holds(self._playing().game)
        return {
            "goal": done,
            "milestones": len(now.reached) - len(start.reached),
            "badges": (now.badges ^ start.badges).bit_count(),
            "locations": len(now.visited) - len(start.visited),
            "frames": now.frames,
            "soft_lock": not done and self._locked(),
        }

    def render(self) -> Frame:
        return picture.decode(self._playing().png)

    def snapshot(self) -> bytes:
        moment = self._playing().snapshot()
        whole = _Snapshot(format=1, scenario=self._task.id, progress=self._progress, moment=moment)
        return whole.model_dump_json().encode()

    def restore(self, snapshot: bytes) -> None:
        console = self._playing()
        try:
            whole = _Snapshot.model_validate_json(snapshot)
            if whole.scenario != self._task.id:
                raise ValueError("it is another scenario's")
            console.restore(whole.moment)
        except (ValueError, zlib.error):
            raise UsageError(
                f"that is not a snapshot of {self._task.id}. Reset to its own seed first."
            ) from None
        self._progress = whole.progress

    def close(self) -> None:
        console, self._console = self._console, None
        if console:
            console.emulator.close()

    def _playing(self) -> Console:
        if self._console is None:
            raise UsageError("no episode is under way. Call reset first.")
        return self._console

    def _locked(self) -> bool:
        return self._progress.still >= (self.soft_lock_steps or self._task.soft_lock_steps)


@cache
def _with_default(plain: Tool, frames: int) -> Tool:
    """Return the tool as a model is shown it, with `frames_per_step` as the default of `frames`.

    The tool takes more than this schema, for synth-ai's callers: any frames, and their `metadata`.
    """
    if plain.name != "emerald_macro":
        return plain
    shown, schema = Tool(plain.method), plain.schema
    count = {"type": "integer", "minimum": 1, "maximum": MOST_FRAMES, "default": frames}
    properties = schema.parameters["properties"] | {"frames": count}
    properties.pop("metadata", None)
    shown.signature = plain.signature
    shown.schema = replace(schema, parameters=schema.parameters | {"properties": properties})
    return shown


@cache
def _warn(message: str) -> None:
    """Log a warning, once in each process."""
    logging.getLogger("rollyard").warning("warning: %s", message)
