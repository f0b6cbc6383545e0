"""Scenarios, which are the environment's tasks: the built-in ones, and a user's."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.core.tasks import Task, Tasks
from rollyard.envs.emerald.conditions import Condition
from rollyard.util.files import expanded
from rollyard.util.text import read_text

PRACTICE = "practice"
_BUILT_IN = Path(__file__).with_name("scenarios.toml")


class Milestone(BaseModel):
    """A condition on the way to a scenario's goal, which earns a bonus."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, Field(min_length=1)]
    when: Condition
    bonus: Annotated[float, Field(allow_inf_nan=False)] = 1.0


class Scenario(Task):
    """A task: where the game starts, and the goal to reach.

    Its id is its name. Only the practice course has no savestate.
    """

    model_config = ConfigDict(extra="forbid")

    seed: Annotated[int, Field(ge=0)] | None = None
    savestate: Annotated[str, Field(min_length=1)] | None = None
    objective: str
    start: Condition | None = None
    goal: Condition
    milestones: tuple[Milestone, ...] = ()
    tags: tuple[str, ...] = ()
    steps: Annotated[int, Field(ge=1)] = 1800
    soft_lock_steps: Annotated[int, Field(ge=1)] = 600
    folder: Annotated[Path | None, Field(exclude=True)] = None
    """That of the user's file, where its savestate is looked for first."""

    @model_validator(mode="after")
    def _names_each_milestone_once(self) -> Self:
        if len({each.name for each in self.milestones}) < len(self.milestones):
            raise ValueError("two milestones have the same name")
        return self


class Scenarios(Tasks[Scenario]):
    """The scenarios, each picked by a seed of its own."""

    def __init__(self, scenarios: Iterable[Scenario], file: Path | None = None) -> None:
        super().__init__(scenarios, file)
        self._by_name = {each.id: each for each in self}
        self._by_seed: dict[int, Scenario] = {}
        for each in self:
            if each.seed is not None and self._by_seed.setdefault(each.seed, each) is not each:
                both = f"{self._by_seed[each.seed].id} and {each.id}"
                raise UsageError(f"scenarios {both} both have seed {each.seed}. Change one.")

    def pick(self, seed: int) -> Scenario:
        """Return the scenario that has this seed, or else the practice course if it is here."""
        return self._by_seed.get(seed) or self._by_name.get(PRACTICE) or super().pick(seed)

    def split(self, name: str) -> Scenarios:
        return Scenarios(super().split(name), self.file)

    def only(self, name: str) -> Scenarios:
        """Return a set that holds only the named scenario."""
        if name not in self._by_name:
            hint, known = did_you_mean(name[:100], self._by_name), ", ".join(self._by_name)
            raise UsageError(f"no scenario is named '{name[:100]}'.{hint} There are: {known}.")
        return Scenarios([self._by_name[name]], self.file)


def load(file: Path | None) -> Scenarios:
    """Return the built-in scenarios and the file's, which replace any of the same name."""
    if file is None:
        return _load(None, "")
    file = expanded(file).absolute()
    try:
        text = read_text(file)
    except UsageError as error:
        raise UsageError(f"cannot read the scenarios: {error}") from None
    return _load(file, text)


@lru_cache(maxsize=8)
def _load(file: Path | None, text: str) -> Scenarios:
    """Return the built-in scenarios merged with those in `text`, the content of `file`."""
    found = _parse(_BUILT_IN, read_text(_BUILT_IN), None)
    if file:
        found |= _parse(file, text, file.parent)
    return Scenarios(found.values(), file)


def _parse(file: Path, text: str, folder: Path | None) -> dict[str, Scenario]:
    """Return the scenarios in a TOML text, by name."""
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not TOML: {error}. Mend it.") from None
    if not tables or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"{file} must hold a table for each scenario, under a line like [my_run].")
    found = {}
    for name, table in tables.items():
        try:
            found[name] = Scenario.model_validate(table | {"id": name, "folder": folder})
        except ValidationError as error:
            told = complaints(error)
            raise UsageError(f"{file}, scenario {name}: {told.rstrip('.')}. Mend it.") from None
    return found
