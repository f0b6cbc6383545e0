"""Many worlds of one engine, stepped in one compiled call."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy import uint64

from rollyard.batch import snapshots
from rollyard.batch.compiler import kernel, rule
from rollyard.batch.engine import Engine
from rollyard.batch.records import Array, Bool, Int64, Record, UInt64
from rollyard.batch.threads import WorkSharing, claim, finish
from rollyard.core.errors import UsageError

_LOOK = -1
"""In place of an action: leave the world as it is."""
_LEAST_GRAINS = 8
"""A thread is not worth waking for less work than this."""


class Autoreset(IntEnum):
    """When a world whose episode has ended is reset, as in Gymnasium's `AutoresetMode`."""

    NEVER = 0
    NEXT_STEP = 1
    SAME_STEP = 2


class Episode(Record):
    """One world's bookkeeping: its next seed and its count of steps."""

    next_seed: UInt64
    steps: Int64
    is_over: Bool
    """Whether the next call resets this world, and ignores its action."""


class Results(NamedTuple):
    """One call's outputs, a row a world. Final rows are filled only where `SAME_STEP` reset."""

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array
    infos: Array
    final_observations: Array
    """The one array that the next call writes to again."""
    final_infos: Array


class Worlds:
    """A batch of worlds. Each one's episodes depend only on its first seed and its actions."""

    def __init__(self, engine: Engine, count: int, autoreset: Autoreset, threads: int) -> None:
        self.engine = engine
        self.has_begun = False
        self._worlds = np.zeros(count, engine.world)
        self._episodes = np.zeros(count, Episode.dtype)
        self._autoreset = autoreset
        self._threads = WorkSharing(
            count, max(1, min(threads, count // (_LEAST_GRAINS * engine.grain)))
        )
        self._observation = _dtype_of(engine.observation_space)
        self._final_observations = np.zeros(count, self._observation)

    def reset(self, seeds: Sequence[int | None]) -> Results:
        """Start new episodes. A seed of `None` goes on to that world's next one."""
        for episode, seed in zip(self._episodes, seeds, strict=True):
            if seed is not None:
                episode["next_seed"] = seed
        self._episodes["is_over"] = True
        results = self._advance(np.zeros(len(seeds), np.int64))
        self.has_begun = True
        return results

    def step(self, actions: Array) -> Results:
        """Step every world. `actions` must be valid, in a writable, contiguous int64 array."""
        self._require_reset("step")
        return self._advance(actions)

    def look(self) -> Results:
        """Return the observations and infos of the worlds as they are, as after a `restore`."""
        self._require_reset("look")
        return self._advance(np.full(len(self._worlds), _LOOK, np.int64))

    def states(self, method: str) -> Array:
        """Return the worlds' records. `method` names the caller, for the error before a reset."""
        self._require_reset(method)
        return self._worlds

    def render(self) -> list[Array]:
        return [self.engine.render(world) for world in self.states("render")]

    def snapshot(self) -> bytes:
        self._require_reset("snapshot")
        return snapshots.pack(self._version, self._worlds, self._episodes)

    def restore(self, snapshot: bytes) -> None:
        worlds, episodes = snapshots.unpack(snapshot, self._version, self._worlds, self._episodes)
        if not all(map(self.engine.is_sound, worlds)):
            raise snapshots.damaged()
        self._worlds, self._episodes, self.has_begun = worlds, episodes, True

    @property
    def _version(self) -> str:
        return f"{self.engine.version}, {self._autoreset.name}"

    def _require_reset(self, method: str) -> None:
        if not self.has_begun:
            raise UsageError(f"no episode has begun. Call reset() before {method}().")

    def _advance(self, actions: Array) -> Results:
        engine, count = self.engine, len(actions)
        results = Results(
            np.empty(count, self._observation),
            np.zeros(count),
            np.zeros(count, np.bool_),
            np.zeros(count, np.bool_),
            np.empty(count, engine.info),
            self._final_observations,
            np.zeros(count if self._autoreset is Autoreset.SAME_STEP else 0, engine.info),
        )
        advance = _compile(engine.reset, engine.step, engine.observe, engine.describe, engine.warm)
        limits = engine.max_steps, self._autoreset.value, engine.grain
        state = self._worlds, self._episodes, engine.settings
        self._threads.run(advance, *state, *limits, actions, results)
        return results


@cache
def _compile(
    reset: Callable[..., None],
    step: Callable[..., tuple[float, bool]],
    observe: Callable[..., None],
    describe: Callable[..., None],
    warm: Callable[..., None],
) -> Callable[..., None]:
    """Return the kernel that steps, resets and observes a batch with these rules."""

    def advance(
        parts: Array,
        thread: int,
        worlds: Array,
        episodes: Array,
        settings: Any,
        max_steps: int,
        autoreset: int,
        grain: int,
        actions: Array,
        out: Results,
    ) -> None:
        mine = 0
        first, end = claim(parts, thread, grain)
        while first < end:
            for i in range(first, end):
                if i + 1 < len(worlds):
                    warm(worlds[i + 1])
                world, episode = worlds[i], episodes[i]
                must_reset = episode.is_over and actions[i] != _LOOK
                if not must_reset and actions[i] != _LOOK:
                    out.rewards[i], out.terminated[i] = step(world, settings, actions[i])
                    episode.steps += 1
                    out.truncated[i] = episode.steps >= max_steps and not out.terminated[i]
                    has_ended = out.terminated[i] or out.truncated[i]
                    episode.is_over = has_ended and autoreset == Autoreset.NEXT_STEP
                    must_reset = has_ended and autoreset == Autoreset.SAME_STEP
                    if must_reset:
                        observe(world, settings, out.final_observations[i])
                        describe(world, settings, out.final_infos[i])
                if must_reset:
                    reset(world, settings, _begin(episode))
                observe(world, settings, out.observations[i])
                describe(world, settings, out.infos[i])
            mine += end - first
            first, end = claim(parts, thread, grain)
        finish(parts, thread, mine)

    return kernel(advance, reset, step, observe, describe, warm)


@rule
def _begin(episode: Episode) -> int:
    """Return the episode's seed, and make the next from it by SplitMix64, kept under 2**63."""
    seed = episode.next_seed
    code = seed + uint64(0x9E3779B97F4A7C15)
    code = (code ^ code >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    code = (code ^ code >> uint64(27)) * uint64(0x94D049BB133111EB)
    episode.next_seed = int((code ^ code >> uint64(31)) >> uint64(1))
    episode.steps, episode.is_over = 0, False
    return seed


def _dtype_of(space: Space[Any]) -> np.dtype[Any]:
    if isinstance(space, spaces.Dict):
        return np.dtype([(key, _dtype_of(part)) for key, part in space.items()], align=True)
    return np.dtype((space.dtype, space.shape or ()))
