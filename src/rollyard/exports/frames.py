"""Pictures of a stored episode, drawn again by playing its calls."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from PIL import Image

from rollyard.core.errors import UsageError
from rollyard.core.pictures import Frame
from rollyard.core.record import Episode, Run
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.replay import replay_turns, replaying, spec_of, version_change

FRAME_MILLISECONDS = 100
MOST_FRAMES = 1500
"""A longer episode's GIF skips frames evenly, as every frame is held in memory."""


async def frames(
    run: Run, episode: Episode, wanted: Callable[[int], bool] = lambda turn: True
) -> AsyncGenerator[tuple[int, Frame], None]:
    """Each wanted turn's number and the frame after it. The opening is turn 0."""
    spec, env_pool = spec_of(run), EnvPool()
    turns = len(episode.turns) - bool(episode.result.failure and episode.turns)
    try:
        async with replaying(env_pool.new(spec), run, episode) as session:
            cause = version_change(run.settings.env_version, spec)
            async for _ in replay_turns(session, episode, turns, cause):
                turn = session.result.turns
                if wanted(turn) and (frame := await session.runner.render()) is not None:
                    yield turn, frame
    finally:
        await env_pool.close()


async def save_gif(run: Run, episode: Episode, path: Path) -> int:
    """Gives the number of frames."""
    images: list[Image.Image] = []
    stride = len(episode.turns) // MOST_FRAMES + 1
    async with aclosing(frames(run, episode, lambda turn: turn % stride == 0)) as drawn:
        async for _, frame in drawn:
            images.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
    if not images:
        raise UsageError(f"{run.settings.env} draws no frames. Give it a render method.")
    first, *rest = images
    first.save(path, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)
    return len(images)
