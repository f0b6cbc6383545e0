"""The class that an author writes for several agents."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rollyard.core.env import Env
from rollyard.core.step import Observation
from rollyard.core.tools import Tool


# It has no docstring, as that would be the instructions of a subclass that has none.
class MultiAgentEnv(Env):
    agents: Sequence[str] = ()
    """Their names, in the order of their seats. The constructor may set it."""
    agent: str = ""
    """The one for whom a tool, a player, `instructions`, `tools` or `final_reward` is called."""
    max_wasted_turns: int = 3
    """How many turns an agent may waste before a move. With the last, it forfeits the game."""
    forfeit_reward: float = -1.0
    """What that pays it, which should be no more than the worst loss. The others gain as much."""

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """Start an episode, and return what all see; or a dict of what each sees, by its name."""

    @property
    def others(self) -> list[str]:
        """The agents other than `agent`."""
        return [each for each in self.agents if each != self.agent]

    def to_move(self) -> str | Sequence[str]:
        """Return who moves next: by default, the one in the seat after `agent`'s.

        Several move at once: none is told anything until all of them have moved.
        """
        return self.agents[(self.agents.index(self.agent) + 1) % len(self.agents)]

    def tell(self, observation: str | Observation, to: str | Sequence[str] | None = None) -> None:
        """Show something to the `others`, or to the agents named, before they next move."""
        names = self.others if to is None else [to] if isinstance(to, str) else to
        seen = observation if isinstance(observation, Observation) else Observation(observation)
        self._outbox.extend((name, seen) for name in names)

    def tools(self) -> Sequence[Tool]:
        return [each for each in self._tools if each.agent in (None, self.agent)]

    @cached_property
    def _outbox(self) -> list[tuple[str, Observation]]:
        return []


def take_told(env: MultiAgentEnv) -> list[tuple[str, Observation]]:
    """Return what `tell` was given since this was last called, each with its agent."""
    told, env._outbox = env._outbox, []
    return told
