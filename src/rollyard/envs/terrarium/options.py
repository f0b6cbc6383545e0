"""The options that all three views share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from rollyard.batch.engine import Engine
from rollyard.batch.records import Array
from rollyard.envs.terrarium.engine import batched, profiles
from rollyard.envs.terrarium.engine.rules import (
    LARGEST_WORLD,
    LONGEST_MEMORY,
    LONGEST_RADIUS,
    PRIMITIVES,
    Intent,
    Mode,
    Move,
    names,
)
from rollyard.envs.terrarium.engine.state import MOST_PROFILES, MOST_SIZES, Choices
from rollyard.envs.terrarium.picture import frame_of

_GROUPS = {
    "all": profiles.USUAL,
    "the_ten": profiles.NAMES[:10],
    "early_four": ("mixed_biomes", "cover_maze", "fog_world", "dense_obstacles"),
    "rich_five": profiles.NAMES[1:6],
    "oases": profiles.NAMES[12:14],
}
_LOOKS = {Intent.LOOK_LEFT, Intent.LOOK_RIGHT, Intent.LOOK_FORWARD}
_ACTION_SETS = {
    "survival": {each for each in Intent if each <= Intent.EXPLORE},
    "attention_hide": {each for each in Intent if each <= Intent.SEEK_MEMORY},
    "full": {*Intent},
    "directive_grounding": {*Intent} - {Intent.FOLLOW_DIRECTIVE, Intent.RETURN_HOME, *_LOOKS},
}
_FAVOURED = {
    "balanced": (),
    "directive_focus": (Mode.SEEK_FOOD, Mode.SEEK_WATER, Mode.HIDE, Mode.APPROACH_USER, Mode.AVOID),
    "social_play": (Mode.APPROACH_USER, Mode.AVOID, Mode.PLAY_NEAR),
}
"""These modes are three times as likely as the rest."""


def _listed(value: object) -> object:
    return [value] if isinstance(value, int) else value


def _ungrouped(value: object) -> object:
    given = value.split(",") if isinstance(value, str) and "[" not in value else value
    if not (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
        return value
    tidy = (each.strip().lower() for each in given)
    return [*dict.fromkeys(name for each in tidy for name in _GROUPS.get(each, [each]))]


if TYPE_CHECKING:
    ProfileName = str
else:
    ProfileName = Literal[profiles.NAMES]
Size = Annotated[int, Field(ge=32, le=LARGEST_WORLD)]
Scale = Annotated[float, Field(ge=0, le=100)]


@dataclass(kw_only=True, eq=False)
class Options:
    """Terrarium's options. docs/terrarium.md says what each does."""

    map_profiles: Annotated[
        tuple[ProfileName, ...],
        Field(min_length=1, max_length=MOST_PROFILES),
        BeforeValidator(_ungrouped),
    ] = profiles.USUAL
    world_sizes: Annotated[
        tuple[Size, ...], Field(min_length=1, max_length=MOST_SIZES), BeforeValidator(_listed)
    ] = (256,)
    max_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 1200
    radius: Annotated[int, Field(ge=2, le=LONGEST_RADIUS)] = 8
    memory_steps: Annotated[int, Field(ge=0, le=LONGEST_MEMORY)] = 50
    include_smell: bool = False
    observation: Literal["vector", "spatial"] = "vector"
    actions: Literal["motor", "primitive"] = "motor"
    action_set: Literal["survival", "attention_hide", "full", "directive_grounding"] = "full"
    forbid_survive: bool = True
    forbid_follow_directive: bool = True
    survival_guard: bool = False
    social_directive_chance: Annotated[float, Field(ge=0, le=1)] = 0.25
    directive_profile: Literal["balanced", "directive_focus", "social_play"] = "balanced"
    condition_on_command: bool = True
    directive_reward_scale: Scale = 1.0
    social_profile_reward_scale: Scale = 1.0
    directive_mismatch_penalty_scale: Scale = 1.0

    @property
    def action_names(self) -> tuple[str, ...]:
        return names(Intent) if self.actions == "motor" else names(Move)[:PRIMITIVES]

    @property
    def intents(self) -> set[Intent]:
        """The intents that the policy, or with primitive actions the teacher, may choose from."""
        if self.actions == "primitive":
            return {*Intent}
        forbidden = (self.forbid_survive, self.forbid_follow_directive)
        return _ACTION_SETS[self.action_set] - {Intent(at) for at in (0, 1) if forbidden[at]}

    @property
    def offered(self) -> dict[str, int]:
        """The index of each action that is not masked, by name."""
        allowed = self.intents if self.actions == "motor" else range(PRIMITIVES)
        return {name: at for at, name in enumerate(self.action_names) if at in allowed}

    def engine(self) -> Engine:
        return batched.engine(
            self._choices(),
            spatial=self.observation == "spatial",
            max_steps=self.max_steps,
            render=lambda world: frame_of(world["creature"]),
        )

    def _choices(self) -> Array:
        """Return the options as the one record that compiled code reads."""
        choices = np.zeros(1, Choices.dtype)
        chosen, favoured = choices[0], _FAVOURED[self.directive_profile]
        odds = np.cumsum([0 if not mode else 3 if mode in favoured else 1 for mode in Mode])
        indices = [profiles.NAMES.index(name) for name in self.map_profiles]
        chosen["profiles"][: len(indices)] = indices
        chosen["sizes"][: len(self.world_sizes)] = self.world_sizes
        chosen["allowed"][[*self.intents]] = True
        for name, value in {
            "profile_count": len(indices),
            "size_count": len(self.world_sizes),
            "radius": self.radius,
            "memory_steps": self.memory_steps,
            "smell": self.include_smell,
            "motor": self.actions == "motor",
            "guard": self.survival_guard,
            "hears": self.condition_on_command,
            "directive_chance": self.social_directive_chance,
            "mode_odds": odds / odds[-1],
            "directive_scale": self.directive_reward_scale,
            "social_scale": self.social_profile_reward_scale,
            "mismatch_scale": self.directive_mismatch_penalty_scale,
        }.items():
            chosen[name] = value
        return choices
