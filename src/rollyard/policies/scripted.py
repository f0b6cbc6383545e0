"""The policy that hands the seat to one of the environment's own players."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.step import Step


class ScriptedPolicy(Policy):
    """A policy that plays the environment's own `@player` method of that name."""

    cheap = True

    def __init__(self, name: str) -> None:
        self.name = name

    def start(self, seat: Seat) -> Player:
        return _ScriptedPlayer(seat, self.name)


@dataclass
class _ScriptedPlayer:
    seat: Seat
    name: str

    async def act(self, steps: Sequence[Step]) -> Decision:
        return await self.seat.script(self.name)
