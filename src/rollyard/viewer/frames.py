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
_KEPT_EPISODES = 3


@dataclass
class _EpisodeFrames:
    """One episode's cached PNGs by turn, and its paused replay."""

    kept: dict[int, bytes] = field(default_factory=dict)
    replay: AsyncGenerator[tuple[int, Frame], None] | None = None
    wanted: int = 0
    reached: int = -1

    async def restart(self) -> None:
        if self.replay:
            await self.replay.aclose()
        self.replay, self.reached = None, -1


class FrameCache:
    """Draws and caches frames, in a process of its own, as an environment may hang or crash."""

    def __init__(self, folder: Path) -> None:
        self._store = Store(folder)
        self._episodes: dict[tuple[str, str], _EpisodeFrames] = {}

    async def frame(self, episode_id: str, stamp: str, number: int) -> bytes | None:
        """Return the PNG of the state after that turn, or None if there is none."""
        key = episode_id, stamp
        cached = self._episodes[key] = self._episodes.pop(key, _EpisodeFrames())
        if len(self._episodes) > _KEPT_EPISODES:
            await self._episodes.pop(next(iter(self._episodes))).restart()
        if number not in cached.kept:
            await self._replay_to(cached, episode_id, number)
        return cached.kept.get(number)

    async def _replay_to(self, cached: _EpisodeFrames, episode_id: str, number: int) -> None:
        if number <= cached.reached:
            await cached.restart()
        if cached.replay is None:
            episode = self._store.episode(episode_id)
            run = self._store.run(episode.result.run_id)
            cached.replay = frames(run, episode, lambda turn: turn >= cached.wanted - _BEHIND)
        if sum(map(len, cached.kept.values())) > _KEPT_BYTES:
            cached.kept.clear()
        # Until it is there, so that an error or the episode's end leaves it to be started again.
        replay, cached.replay, cached.wanted = cached.replay, None, number
        async for turn, frame in replay:
            cached.reached = turn
            cached.kept[turn] = cached.kept.get(turn) or png_of(frame)
            if turn >= number:
                cached.replay = replay
                return
