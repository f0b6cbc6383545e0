"""The class that an author writes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from rollyard.core.controls import Controls
from rollyard.core.errors import UsageError
from rollyard.core.evaluation import Table, Trials
from rollyard.core.pictures import Frame
from rollyard.core.rubric import Rubric
from rollyard.core.step import Observation, Step
from rollyard.core.tools import Tool, tools_of

Isolation: TypeAlias = Literal["inline", "thread", "process"]


class Env(ABC):
    """An environment. A subclass's docstring is the agent's instructions.

    Each episode gets a new instance, and the constructor's typed arguments are the options. To
    offer tasks, the constructor sets `self.tasks` to a `Tasks`. Tools, `reset`, `reply`,
    `final_reward` and `close` may be `async`.
    """

    version: ClassVar[str] = "0"
    """Raise it when the rules change, so that old and new runs are not mixed."""
    isolation: ClassVar[Isolation] = "thread"
    """`inline` suits tools that take microseconds; `process`, code that may hang or crash."""
    exact: ClassVar[bool] = True
    """Whether options, seed and calls alone determine an episode."""
    achievements: ClassVar[Sequence[str]] = ()
    """All that can be unlocked, so that reports also show those that never were."""
    rubric: ClassVar[Rubric | None] = None
    """Its score, from 0 to 1, is added to each episode's return."""
    pass_return: ClassVar[float] = 1.0
    """The return from which an episode counts as a pass, for pass@k."""
    open_options: ClassVar[Sequence[str]] = ()
    """The options that a remote caller may set. Never a path, a model or a resource limit."""
    tool_timeout: ClassVar[float] = 60.0
    """The seconds after which a call counts as hung, unless the run says otherwise."""
    max_turns: int = 100
    """Where an episode is truncated, unless the run says otherwise."""
    default_count: ClassVar[int] = 10
    """How many seeds a run plays if it is given none, and there are no tasks."""
    carries: bool = False
    """Whether each episode of a run goes on from the last, through `bequeath` and `inherit`."""
    history_turns: int | None = None
    """How many past turns a language model is shown. None shows them all."""

    _tools: ClassVar[tuple[Tool, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        found = tools_of(cls)
        if reserved := found.keys() & vars(Env).keys():
            name = next(iter(reserved))
            raise UsageError(
                f"{cls.__name__}.{name} cannot be a tool, as Env uses that name. "
                f'Rename the method and mark it @tool(name="{name}").'
            )
        if cls.isolation not in get_args(Isolation):
            raise UsageError(
                f"{cls.__name__}.isolation is {cls.isolation!r}. Use inline, thread or process."
            )
        if isinstance(cls.achievements, str) or not all(
            isinstance(a, str) for a in cls.achievements
        ):
            raise UsageError(f"{cls.__name__}.achievements must be a tuple of names.")
        if not isinstance(cls.rubric, Rubric | None):
            raise UsageError(f"{cls.__name__}.rubric must be a rollyard.Rubric. Rename yours.")
        names = [each.name for each in found.values()]
        if repeated := {name for name in names if names.count(name) > 1}:
            name = next(iter(repeated))
            raise UsageError(f"{cls.__name__} has two tools named '{name}'. Rename one.")
        cls._tools = tuple(found.values())

    @abstractmethod
    def reset(self, seed: int) -> str | Observation | Awaitable[str | Observation]:
        """Start an episode. All its randomness must come from `seed`."""

    def reply(self, text: str) -> Step | Awaitable[Step]:
        """Take a plain answer. An environment that leaves this out is played by tools alone."""
        raise NotImplementedError

    def inherit(self, legacy: Any) -> Any:
        """Before `reset`, take up what the last episode left, or None if there was none.

        Return all that this one starts with, as JSON. It is recorded, and a replay passes it back.
        """
        return None

    def bequeath(self) -> Any:
        """Return JSON for the next episode.

        It is asked for only in a run, and never in a replay.
        """
        return None

    def final_reward(self) -> float | Awaitable[float]:
        """Return a reward to add once the episode is over, whether it ended or was truncated."""
        return 0.0

    def reference(self) -> object:
        """Return any JSON that a rubric should know and the agent must not, such as the answer."""
        return None

    def metrics(self) -> Mapping[str, float]:
        """Return the metrics of the episode just played. A run reports the mean of each.

        One whose name starts with `_` is only kept, for `evaluation` to read.
        """
        return {}

    @classmethod
    def run_metrics(cls, rates: Mapping[str, float]) -> Mapping[str, float]:
        """Return the metrics of a whole run, given each achievement's rate from 0 to 1."""
        return {}

    @classmethod
    def task_info(cls, task: Any) -> Mapping[str, Any]:
        """Return what a server may tell its callers about a task, as JSON.

        Never include its answer.
        """
        return {}

    async def evaluation(self, trials: Trials) -> Sequence[Table]:
        """Return tables for the report of a finished run. This instance is never reset."""
        return ()

    def instructions(self) -> str:
        """Return the agent's instructions. Override it if they depend on the options or task."""
        return describe(type(self))

    def tools(self) -> Sequence[Tool]:
        """Return the agent's tools. Override it if the options decide which there are."""
        return self._tools

    def controls(self) -> Controls | None:
        """Return the link to a Gymnasium view, if there is one, for networks to train and play."""
        return None

    def render(self) -> Frame | None:
        """Return a picture of the present state. Drawing it must change nothing."""
        return None

    def snapshot(self) -> bytes | None:
        """Return the episode's whole state. Without it, a state is reached by replaying calls."""
        return None

    def restore(self, snapshot: bytes) -> None:
        """Go back to what `snapshot` gave, in an instance with the same options."""
        raise NotImplementedError

    def close(self) -> Awaitable[None] | None:  # noqa: B027
        """Let go of whatever the instance holds."""


def describe(cls: type[Env]) -> str:
    """Return the nearest docstring that an author wrote."""
    written = (each.__doc__ for each in cls.__mro__ if issubclass(each, Env) and each is not Env)
    return inspect.cleandoc(next(filter(None, written), ""))


def summary_of(cls: type[Env]) -> str:
    """Return the first paragraph of an environment's docstring, on one line."""
    return " ".join(describe(cls).partition("\n\n")[0].split())
