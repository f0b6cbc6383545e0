"""Any reasoning-gym dataset, answered by one plain reply: `reasoning-gym:countdown`."""

from importlib.util import find_spec
from random import Random
from typing import Any

from rollyard.core.env import Env
from rollyard.core.errors import missing_extra
from rollyard.core.step import Observation, Step
from rollyard.core.tools import Script, player
from rollyard.envs.library_process import LibraryProcess, Stopped

GENERATOR_TIMEOUT, SCORER_TIMEOUT = 60.0, 10.0

if not find_spec("reasoning_gym"):
    raise missing_extra("reasoning-gym:", "reasoning-gym")

_library = LibraryProcess("rollyard.envs.reasoning_gym_tasks")


class ReasoningGym(Env):
    """Options go to the dataset's config."""

    version = "1"
    max_turns = 1
    tool_timeout = 3600.0
    """Episodes wait their turn for the library's process, which has time limits of its own."""

    def __init__(self, name: str, **options: Any) -> None:
        self.name, self.options = name, options
        self.prompt: str = _library.call(GENERATOR_TIMEOUT, "instructions", name, options)

    def instructions(self) -> str:
        return self.prompt

    def reset(self, seed: int) -> str:
        self.place = self.name, self.options, seed
        question, self.answer, self.entry = _library.call(
            GENERATOR_TIMEOUT, "generate", *self.place
        )
        return question

    def reply(self, text: str) -> Step:
        try:
            score = _library.call(SCORER_TIMEOUT, "score", *self.place, self.entry, text)
        except Stopped:
            score = 0.0
        return Step(f"Your answer scores {score:g}.", score, done=True)

    def reference(self) -> object:
        return {"answer": self.answer}

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        if self.answer is not None:
            yield f"<answer>{self.answer}</answer>"
