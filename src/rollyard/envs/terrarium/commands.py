"""The 320 commands, and an environment that scores any reader of them."""

import re
from pathlib import Path
from random import Random

from rollyard.core.env import Env
from rollyard.core.step import Observation, Step
from rollyard.core.tasks import Task, Tasks
from rollyard.core.tools import Script, player
from rollyard.envs.terrarium.engine.rules import Mode
from rollyard.envs.terrarium.parser import parse
from rollyard.envs.terrarium.text import MEANINGS

_NAME = re.compile(rf"(?<![A-Z])({'|'.join(Mode.__members__)})(?![A-Z])")


class Command(Task):
    """Written and labelled by a model. The parser was made without sight of `held_out`."""

    command: str
    mode: str


def commands() -> Tasks[Command]:
    return Tasks.load(Path(__file__).with_name("commands.csv"), Command)


class Commands(Env):
    """A keeper speaks to a small creature. Answer with the name of the one directive meant."""

    isolation = "inline"
    max_turns = 1

    def __init__(self) -> None:
        self.tasks = commands()

    def instructions(self) -> str:
        return f"{super().instructions()}\n\n{MEANINGS}"

    def reset(self, seed: int) -> str:
        self.task = self.tasks.pick(seed)
        return self.task.command

    def reply(self, text: str) -> Step:
        """Only a name counts, or the parser would be helping the model."""
        named = set(_NAME.findall(text.upper().replace(" ", "_")))
        return Step(f"It was {self.task.mode}.", named == {self.task.mode.upper()}, done=True)

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        """The built-in parser."""
        yield (parse(observation.text) or Mode.NONE).name.lower()
