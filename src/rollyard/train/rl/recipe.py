"""The schema of a recipe, which holds every setting of a training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rollyard.core.seeds import Seeds
from rollyard.util.json import JsonObject

Count = Annotated[int, Field(ge=1, le=10**12)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,60}$")]

ALIASES = {
    "learning_rate": "rate",
    "minibatch_size": "batch",
    "num_envs": "envs",
    "max_grad_norm": "max_norm",
}
"""The usual names of some keys. The loader turns each into the name under which it is stored."""

YIELDING = {
    *ALIASES, "lstm_layers", "lstm_horizon", "patch", "omit", "workers", "optimizer",
    "rare_action_bonus", "novelty", "novelty_entries", "log_episodes",
}  # fmt: skip
"""With `--set`, an environment's own option of one of these names comes first."""

_MOST_SEEDS = 1000
_LARGEST_ROLLOUT = 2**24


def _numbers(given: object) -> object:
    """Return numbers that are written like `0-4` as a list."""
    if not isinstance(given, str | int):
        return given
    if len(seeds := Seeds.of(str(given))) > _MOST_SEEDS:
        raise ValueError(f"give at most {_MOST_SEEDS}")
    return [*seeds]


def _names(given: object) -> object:
    """Return names that are written like `a,b` as a list."""
    if not isinstance(given, str | int):
        return [] if given is None else given
    return [each.strip() for each in str(given).split(",") if each.strip()]


class _Table(BaseModel):
    """A table of a recipe, which is frozen and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Cloning(_Table):
    """The settings of behaviour cloning, which comes before PPO."""

    episodes: Count = Field(64, description="How many to learn from; of a run, the best.")
    epochs: Count = Field(16, description="Passes over them.")
    rate: Rate = Field(1e-3, description="The learning rate.")
    anneal: bool = Field(False, description="Lower the rate in a line, epoch by epoch.")
    player: str = Field("scripted", description="The environment's player that plays them.")
    run: str | None = Field(None, description="A stored run to take them from instead.")
    options: JsonObject = Field({}, description="Laid over the recipe's, for the player alone.")


class Stage(_Table):
    """One stage of a curriculum, and the settings that it overrides."""

    steps: Count
    options: JsonObject = Field(default={}, description="Laid over the recipe's.")
    rate: Rate | None = None
    entropy: Weight | None = None


class Recipe(_Table):
    """The settings of a training: the environment, the network, and PPO's hyperparameters."""

    about: str = ""
    env: str
    options: JsonObject = Field({}, description="The environment's.")
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], BeforeValidator(_numbers)] = (
        Field(
            [0], min_length=1, max_length=_MOST_SEEDS, description="A network is trained for each."
        )
    )
    arms: dict[Name, JsonObject] = Field({}, description="Variants, each as changes to the recipe.")
    cloning: Cloning | None = None
    steps: Annotated[int, Field(ge=0, le=10**12)] | None = Field(
        None, description="Of PPO, in all. Stages keep their proportions."
    )
    stages: list[Stage] = []

    width: int = Field(128, ge=1, le=8192, description="Features that the encoder gives.")
    layers: int = Field(2, ge=1, le=16, description="The encoder's depth.")
    lstm: int = Field(128, ge=0, le=8192, description="The LSTM's size; 0 for no memory.")
    lstm_layers: int = Field(1, ge=1, le=16, description="The LSTM's depth.")
    lstm_horizon: int = Field(0, ge=0, le=10**6, description="A new LSTM's longest time scale.")
    patch: int = Field(0, ge=0, le=256, description="Read pixels in squares of this side.")
    omit: Annotated[list[str], BeforeValidator(_names)] = Field(
        [], description="Entries of the observation that the network is not given."
    )
    head: int = Field(0, ge=0, le=8192, description="A hidden layer each for actor and critic.")

    envs: int = Field(16, ge=1, le=65536, description="Environments stepped together.")
    workers: int = Field(1, ge=1, le=256, description="Processes that share them.")
    rollout: Count = Field(128, description="Steps of each environment between updates.")
    batch: Count = Field(512, description="Steps in a minibatch.")
    chunk: Count = Field(32, description="Steps that a gradient reaches back through.")
    epochs: Count = Field(4, description="Passes over each rollout.")
    optimizer: Literal["adam", "muon"] = "adam"
    rate: Rate = Field(3e-4, description="The learning rate.")
    anneal: bool = Field(False, description="Lower the rate in a line, to 0 at the last step.")
    entropy: Weight = Field(0.01, description="The weight of the entropy bonus.")
    rare_action_bonus: Weight = Field(0, description="Keeps unlikely actions in play.")
    novelty: Weight = Field(0, description="The bonus for a value that few episodes reach.")
    novelty_entries: Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_numbers)] = (
        Field([], description="The places in the observation whose values count.")
    )
    gamma: Share = Field(0.99, description="The discount.")
    gae_lambda: Share = Field(0.95, description="How far advantages look ahead.")
    clip: Rate = Field(0.2, description="How far an update may move an action's probability.")
    value_weight: Weight = Field(0.5, description="The weight of the critic's loss.")
    max_norm: Rate = Field(0.5, description="Gradients are clipped to this length.")

    eval_episodes: int = Field(120, ge=2, le=65536, description="In each evaluation.")
    log_episodes: bool = Field(False, description="Keep and score the training episodes.")
    checkpoint_seconds: Weight = Field(30, description="The longest time between checkpoints.")

    @model_validator(mode="after")
    def _is_feasible(self) -> Self:
        if self.envs * self.rollout > _LARGEST_ROLLOUT:
            raise ValueError(f"num_envs × rollout may be at most {_LARGEST_ROLLOUT:,}")
        if self.steps == 0 and not self.cloning:
            raise ValueError("with no steps and no cloning there is nothing to learn")
        if self.novelty and not self.novelty_entries:
            raise ValueError("novelty needs novelty_entries")
        if len({*self.seeds}) < len(self.seeds):
            raise ValueError("a seed is given twice")
        return self

    def resolved_stages(self) -> Iterator["ResolvedStage"]:
        """Yield the stages with their defaults filled in. Each is a whole number of rollouts."""
        stages = self.stages or [Stage(steps=1_000_000)]
        written = sum(stage.steps for stage in stages)
        total = written if self.steps is None else self.steps
        for stage in stages:
            yield ResolvedStage(
                -(-stage.steps * total // (written * self.envs * self.rollout)),
                self.options | stage.options,
                stage.rate or self.rate,
                self.entropy if stage.entropy is None else stage.entropy,
            )

    @property
    def planned_steps(self) -> int:
        """Return the number of environment steps that PPO will take."""
        return (
            sum(resolved.updates for resolved in self.resolved_stages()) * self.envs * self.rollout
        )


@dataclass(frozen=True, slots=True)
class ResolvedStage:
    """A stage with every setting filled in, and its length in PPO updates."""

    updates: int
    options: JsonObject
    rate: float
    entropy: float
