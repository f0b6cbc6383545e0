"""Pictures of a stored episode, drawn again by playing its calls."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from PIL import Image

from rollyard.core.errors import UsageError
from rollyard.core.pictures import Frame
from rollyard.core.record import Episode, Run
from rollyard.runs.isolation import Stages
from rollyard.runs.replay import replaying, retrace, spec_of

FRAME_MILLISECONDS = 100
MOST_FRAMES = 1500
"""A longer episode's GIF skips frames evenly, as every frame is held in memory."""


async def frames(run: Run, episode: Episode) -> AsyncGenerator[Frame, None]:
    """The opening's frame, and one after each turn; or none, if the environment draws none."""
    stages = Stages()
    turns = len(episode.turns) - bool(episode.result.failure and episode.turns)
    try:
        async with replaying(stages.new(spec_of(run)), run, episode) as session:
            async for _ in retrace(session, episode, turns):
                if (frame := await session.stage.render()) is None:
                    return
                yield frame
    finally:
        await stages.close()


async def save_gif(run: Run, episode: Episode, path: Path) -> int:
    """Gives the number of frames."""
    images: list[Image.Image] = []
    seen, stride = 0, 1
    async with aclosing(frames(run, episode)) as drawn:
        async for frame in drawn:
            if seen % stride == 0:
                images.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
            if len(images) > MOST_FRAMES:
                images, stride = images[::2], stride * 2
            seen += 1
    if not images:
        raise UsageError(f"{run.settings.env} draws no frames. Give it a render method.")
    first, *rest = images
    first.save(path, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
    return len(images)
