"""What passes between an agent and an environment: a call goes in, and a step comes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from rollyard.core.pictures import Picture
from rollyard.util.json import JsonObject


@dataclass(slots=True)
class Call:
    """One use of a tool. `id` is the model's name for the call, if a model made it."""

    tool: str
    arguments: JsonObject = field(default_factory=dict)
    id: str | None = None


@dataclass(slots=True, init=False)
class Observation:
    """What the agent sees: text, with optional structured data and pictures.

    `data` must be JSON-safe, and is kept in the store. A picture is an RGB array, or the bytes of
    a PNG or JPEG, and is kept only if it is sent to a model. If `reset` gave chat messages, they
    are in `messages`, and `text` has them written out.
    """

    text: str
    data: JsonObject | None = None
    pictures: Annotated[Sequence[Any], Field(exclude=True)] = ()
    messages: list[JsonObject] | None = None

    def __init__(
        self, text: str, data: JsonObject | None = None, pictures: Sequence[Picture] = ()
    ) -> None:
        self.text = text
        self.data = data
        self.messages = None
        lone = isinstance(pictures, bytes) or getattr(pictures, "ndim", None) == 3
        self.pictures = (pictures,) if lone else pictures


@dataclass(frozen=True, slots=True)
class FileChanges:
    """How a workspace's files changed: as a diff for people, and as the `data` that restores them.

    `data` is None if they were too large to keep. `processes` says whether any ran on afterwards.
    `state` is a hash of what `reset` left on the instance, which the files may rest on.
    """

    diff: str = ""
    data: str | None = ""
    processes: bool = False
    state: str = ""


@dataclass(slots=True, init=False)
class Step:
    """The outcome of one call or reply.

    `done` means that the task itself ended; `truncated`, that a limit cut it short. `parts` names
    the pieces of the reward, `achievements` those unlocked just now, and `env_steps` counts the
    environment's own steps. `refused` is set by the episode loop, when it turns a call away,
    and so is `files`, in a workspace.

    With several agents, `rewards` pays any of them by name. The loop then sets `told`, which is
    what each was told, and `next_agent`.
    """

    observation: Observation
    reward: float = 0.0
    done: bool = False
    truncated: bool = False
    parts: dict[str, float] | None = None
    achievements: tuple[str, ...] = ()
    env_steps: int = 1
    refused: str | None = None
    files: FileChanges | None = None
    rewards: dict[str, float] | None = None
    told: dict[str, Observation] | None = None
    next_agent: str | None = None

    def __init__(
        self,
        observation: str | Observation,
        reward: float = 0.0,
        done: bool = False,
        *,
        truncated: bool = False,
        parts: Mapping[str, float] | None = None,
        achievements: Sequence[str] = (),
        env_steps: int = 1,
        rewards: Mapping[str, float] | None = None,
    ) -> None:
        self.observation = Observation(observation) if isinstance(observation, str) else observation
        self.reward = float(reward)
        self.done = bool(done)
        self.truncated = bool(truncated)
        self.parts = {name: float(part) for name, part in parts.items()} if parts else None
        self.achievements = (achievements,) if isinstance(achievements, str) else (*achievements,)
        self.env_steps = int(env_steps)
        self.rewards = {name: float(each) for name, each in rewards.items()} if rewards else None
        self.refused = self.files = self.told = self.next_agent = None

    @classmethod
    def refusal(cls, cause: str, message: str) -> Step:
        """Return the step for a refused call, which changed nothing."""
        step = cls(f"Error: {message}", env_steps=0)
        step.refused = cause
        return step

    @property
    def shows_world(self) -> bool:
        """Whether the world answered. After a refusal it does only if it played the turn itself."""
        return not self.refused or self.env_steps > 0
