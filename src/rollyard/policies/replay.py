"""The policy that makes a stored episode's decisions again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.record import Episode
from rollyard.core.step import Step


class ReplayPolicy(Policy):
    """A policy that repeats a stored episode's decisions."""

    cheap = True

    def __init__(self, episode: Episode) -> None:
        self.name = f"replay:{episode.result.id}"
        self._decisions = [turn.decision for turn in episode.turns]

    def start(self, seat: Seat) -> Player:
        return ReplayPlayer(iter(self._decisions[len(seat.past) :]))


@dataclass
class ReplayPlayer:
    """Makes these decisions in order, whatever comes of them, and then stops."""

    decisions: Iterator[Decision]

    async def act(self, steps: Sequence[Step]) -> Decision:
        return next(self.decisions, None) or Decision(stop=True)
