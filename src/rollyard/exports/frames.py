"""Drawing a stored episode's frames by replaying it, and saving them as a GIF."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from rollyard.core.errors import UsageError
from rollyard.core.pictures import Frame
from rollyard.core.record import Episode, Run
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.replay import replay_turns, replaying, spec_of, version_change

FRAME_MILLISECONDS = 100
MOST_FRAMES = 1500
"""A longer episode's GIF skips frames evenly, as every frame is held in memory."""
_TOLERANCE = 6
"""A pixel is not drawn again while each of its channels is within this much, out of 255."""
_TRANSPARENT, _LEAVE_IN_PLACE = 255, 1


async def frames(
    run: Run, episode: Episode, wanted: Callable[[int], bool] = lambda turn: True
) -> AsyncGenerator[tuple[int, Frame], None]:
    """Yield each wanted turn's number and the frame after it. The opening is turn 0.

    It loads whatever code the run names.
    """
    spec, env_pool = spec_of(run, trust=True), EnvPool()
    turns = len(episode.turns) - _failed_in_last_turn(episode)
    try:
        async with replaying(env_pool.new(spec), run, episode) as session:
            cause = version_change(run.settings.env_version, spec)
            async for _ in replay_turns(session, episode, turns, cause):
                turn = session.result.turns
                if wanted(turn) and (frame := await session.runner.render()) is not None:
                    yield turn, frame
    finally:
        await env_pool.close()


def _failed_in_last_turn(episode: Episode) -> bool:
    if not (episode.result.failure and episode.turns):
        return False
    decision, steps = episode.turns[-1].decision, episode.turns[-1].steps
    has_ended = any(step.done or step.truncated for step in steps)
    return not has_ended and len(steps) < (len(decision.calls) or 1)


async def save_gif(run: Run, episode: Episode, path: Path, *, trust: bool = False) -> int:
    """Write an episode as an animated GIF, and return the number of frames."""
    spec_of(run, trust=trust)
    stride, gif = len(episode.turns) // MOST_FRAMES + 1, GifEncoder()
    async with aclosing(frames(run, episode, lambda turn: turn % stride == 0)) as drawn:
        async for _, frame in drawn:
            gif.add(frame)
    if not gif.images:
        raise UsageError(f"{run.settings.env} draws no frames. Give it a render method.")
    gif.save(path)
    return len(gif.images)


class GifEncoder:
    """An animation in which each frame holds only the pixels that have visibly changed.

    The others are transparent, which compresses to almost nothing.
    """

    def __init__(self) -> None:
        self.images: list[Image.Image] = []
        self._shown = Image.new("RGB", (0, 0))

    def add(self, frame: Frame) -> None:
        """Add a frame. It is compared with what the GIF shows, so small errors never add up."""
        wanted = Image.fromarray(frame).convert("RGB")
        image = wanted.quantize(_TRANSPARENT, Image.Quantize.FASTOCTREE)
        drawn = image.convert("RGB")
        if self._shown.size == wanted.size:
            allowed = _error(drawn, wanted).clip(min=_TOLERANCE)
            kept = Image.fromarray(_error(self._shown, wanted) <= allowed)
            image.paste(_TRANSPARENT, mask=kept)
            image.putpalette((image.getpalette() or []) + [0, 0, 0])
            image.info["transparency"] = _TRANSPARENT
            drawn.paste(self._shown, mask=kept)
        self._shown = drawn
        self.images.append(image)

    def save(self, path: Path) -> None:
        """Write the frames as a GIF that loops."""
        first, *rest = self.images
        timing = {"duration": FRAME_MILLISECONDS, "loop": 0, "disposal": _LEAVE_IN_PLACE}
        first.save(path, "GIF", save_all=True, append_images=rest, **timing)


def _error(shown: Image.Image, wanted: Image.Image) -> NDArray[np.uint8]:
    """Return each pixel's largest difference in any channel."""
    red, green, blue = map(np.asarray, ImageChops.difference(shown, wanted).split())
    return np.maximum(np.maximum(red, green), blue)
