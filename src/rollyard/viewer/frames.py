"""Frames for the scrubber, drawn by playing an episode's calls again as far as they are wanted."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from pathlib import Path

from rollyard.core.pictures import Frame, png_of
from rollyard.exports.frames import frames
from rollyard.store.store import Store

_BEHIND = 16
"""Frames kept from just before the one asked for, so that each step back is not a new replay."""
_KEPT_BYTES = 64 << 20
_KEPT_REELS = 3


@dataclass
class _Reel:
    kept: dict[int, bytes] = field(default_factory=dict)
    film: AsyncGenerator[tuple[int, Frame], None] | None = None
    wanted: int = 0
    reached: int = -1

    async def rewind(self) -> None:
        if self.film:
            await self.film.aclose()
        self.film, self.reached = None, -1


class Projector:
    """Lives in a process of its own, as an environment may hang, crash or print."""

    def __init__(self, folder: Path) -> None:
        self._store = Store(folder)
        self._reels: dict[tuple[str, str], _Reel] = {}

    async def frame(self, episode_id: str, stamp: str, number: int) -> bytes | None:
        """The PNG of the state after that turn, or None if there is none."""
        key = episode_id, stamp
        reel = self._reels[key] = self._reels.pop(key, _Reel())
        if len(self._reels) > _KEPT_REELS:
            await self._reels.pop(next(iter(self._reels))).rewind()
        if number not in reel.kept:
            await self._wind(reel, episode_id, number)
        return reel.kept.get(number)

    async def _wind(self, reel: _Reel, episode_id: str, number: int) -> None:
        if number <= reel.reached:
            await reel.rewind()
        if reel.film is None:
            episode = self._store.episode(episode_id)
            run = self._store.run(episode.result.run_id)
            reel.film = frames(run, episode, lambda turn: turn >= reel.wanted - _BEHIND)
        if sum(map(len, reel.kept.values())) > _KEPT_BYTES:
            reel.kept.clear()
        # Until it is there, so that an error or the film's end leaves it to be started again.
        film, reel.film, reel.wanted = reel.film, None, number
        async for reel.reached, frame in film:
            reel.kept[reel.reached] = reel.kept.get(reel.reached) or png_of(frame)
            if reel.reached >= number:
                reel.film = film
                return
