"""Conditions on the game's state: a scenario's start, its milestones and its goal."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rollyard.core.errors import did_you_mean
from rollyard.envs.emerald import names
from rollyard.envs.emerald.game import FIRST_VARIABLE, FLAG_COUNT, VARIABLE_COUNT, Game, Mode

T = TypeVar("T")


def _one_of(kind: str, known: Iterable[str]) -> AfterValidator:
    by_lower = {name.lower().replace("é", "e"): name for name in known}

    def spelled(name: str) -> str:
        if found := by_lower.get(name.lower().replace("é", "e")):
            return found
        raise ValueError(f"no {kind} is named '{name}'.{did_you_mean(name, by_lower.values())}")

    return AfterValidator(spelled)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _number(key: Any) -> Any:
    """Parse a variable's number, as a key in TOML is text."""
    return int(key, 0) if isinstance(key, str) else key


Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Variable = Annotated[
    int, Field(ge=FIRST_VARIABLE, lt=FIRST_VARIABLE + VARIABLE_COUNT), BeforeValidator(_number)
]


class Condition(BaseModel):
    """It holds if every field that is given does. Before a new game, only a lone `title` does."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    location: Several[Annotated[str, _one_of("map", names.MAPS.values())]] = ()
    """Any one of these."""
    position: tuple[int, int] | None = None
    game_state: Mode | None = None
    badges: Annotated[int, Field(ge=0, le=8)] = 0
    money: Annotated[int, Field(ge=0)] = 0
    level: Annotated[int, Field(ge=0, le=100)] = 0
    """Of the party's strongest. This, the two before it and each variable are least values."""
    variables: dict[Variable, int] = {}
    flags: Several[Annotated[int, Field(ge=0, lt=FLAG_COUNT)]] = ()
    items: Several[Annotated[str, _one_of("item", names.ITEMS.values())]] = ()
    species: Several[Annotated[str, _one_of("species", names.SPECIES.values())]] = ()

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(f"it is empty. Give any of {', '.join(Condition.model_fields)}")
        return self

    def holds(self, game: Game) -> bool:
        if (save := game.save) is None:
            return self.game_state == "title" and len(self.model_fields_set) == 1
        return (
            (not self.location or save.location in self.location)
            and all(map(save.flag, self.flags))
            and save.badges.bit_count() >= self.badges
            and self.position in (None, save.position)
            and self.game_state in (None, game.mode)
            and save.money >= self.money
            and (not self.level or any(each.level >= self.level for each in game.party))
            and all(save.variable(at) >= least for at, least in self.variables.items())
            and dict(save.inventory).keys() >= {*self.items}
            and {each.species for each in game.party} >= {*self.species}
        )

    def __str__(self) -> str:
        given = self.model_dump(mode="json", exclude_unset=True)
        return ", ".join(f"{name} = {value}" for name, value in given.items())
