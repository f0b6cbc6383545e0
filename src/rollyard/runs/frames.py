"""Pictures of a stored episode, drawn again by playing its calls."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from PIL import Image

from rollyard.core.errors import UsageError
from rollyard.core.pictures import Frame
from rollyard.core.record import Episode, Result, Run
from rollyard.core.spec import EnvSpec
from rollyard.runs.isolation import Stages
from rollyard.runs.session import Session
from rollyard.runs.store import Store

FRAME_MILLISECONDS = 100
MOST_FRAMES = 1500
"""A longer episode's GIF skips frames evenly, as every frame is held in memory."""


def spec_of(run: Run) -> EnvSpec:
    if not run.env_address:
        raise UsageError(
            f"run '{run.id}' was played on a class that only its own program can import. "
            "Move the class to a file, and play the run again."
        )
    return EnvSpec.of(run.env_address, run.settings.options, run.settings.split)


def chosen_episode(store: Store, subject: str) -> tuple[Run, Episode]:
    """The episode of that id, or the best of the run of that id."""
    episode_id = subject if "/" in subject else store.report(subject).best_episode
    if episode_id is None:
        raise UsageError(f"run '{subject}' has no scored episode. Name one, as RUN/SEED.")
    episode = store.episode(episode_id)
    return store.run(episode.result.run_id), episode


async def frames(run: Run, episode: Episode) -> AsyncIterator[Frame]:
    stages = Stages()
    blank = Result(run_id=run.id, seed=episode.result.seed)
    session = Session(stages.new(spec_of(run)), blank, run.settings.max_turns)
    turns = episode.turns[:-1] if episode.result.failure else episode.turns
    try:
        await session.open()
        if (frame := await session.stage.render()) is None:
            return
        yield frame
        for number, turn in enumerate(turns, 1):
            steps = await session.take(turn.decision)
            if [s.observation.text for s in steps] != [s.observation.text for s in turn.steps]:
                raise UsageError(
                    f"turn {number} of {episode.result.id} now plays differently, so it cannot be "
                    "drawn. Restore the environment to what it was, or play the run again."
                )
            moved = any(step.env_steps for step in steps)
            if moved and (frame := await session.stage.render()) is not None:
                yield frame
    finally:
        await session.stage.close()
        await stages.close()


async def save_gif(run: Run, episode: Episode, path: Path) -> int:
    """Gives the number of frames. The file is replaced whole or not at all."""
    images: list[Image.Image] = []
    seen, stride = 0, 1
    async for frame in frames(run, episode):
        if seen % stride == 0:
            images.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
        if len(images) > MOST_FRAMES:
            images, stride = images[::2], stride * 2
        seen += 1
    if not images:
        raise UsageError(f"{run.settings.env} draws no frames. Give it a render method.")
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        images[0].save(
            draft,
            "GIF",
            save_all=True,
            append_images=images[1:],
            duration=FRAME_MILLISECONDS,
            loop=0,
        )
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(f"{path} cannot be written: {error.strerror}. Check --out.") from None
    return len(images)
