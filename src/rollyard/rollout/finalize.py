"""The end of every episode, whoever played it: finish it, score it, and store it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from rollyard.core.record import Run
from rollyard.rollout.scoring import Scorer
from rollyard.rollout.session import Session
from rollyard.store.stored_episode import StoredEpisode


async def finalize(
    episode: Session | StoredEpisode,
    scorer: Scorer | None,
    store: Callable[[StoredEpisode], Awaitable[object]],
    target_run: Run | None = None,
) -> StoredEpisode:
    """Close the episode's environment, apply the rubric, and hand the result to `store`.

    An episode that another process played comes already finished. `target_run` is the run that
    it joins, if it was not planned as a part of one.
    """
    played = await episode.finish() if isinstance(episode, Session) else episode
    if scorer:
        await scorer.score(played)
    if target_run:
        settings = replace(target_run.settings, scoring=scorer.settings() if scorer else None)
        played.result.run_id = target_run.id
        played.target_run = replace(target_run, settings=settings)
    await store(played)
    return played
