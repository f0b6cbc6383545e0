"""Whether options, seed and calls alone determine an episode."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from itertools import islice

from rollyard.audit.harness import LONGEST_CALL, Finding, Harness, moves_of
from rollyard.core.errors import Fault
from rollyard.core.record import Episode, Run
from rollyard.core.spec import EnvSpec
from rollyard.rollout.env_pool import runner_class
from rollyard.rollout.replay import (
    Difference,
    Diverged,
    first_difference,
    replay_turns,
    replaying,
    restore,
    same_steps,
)
from rollyard.rollout.rpc import WorkerProcess
from rollyard.rollout.threads import InlineDispatcher

_HASH_SEEDS = ("1", "2")
_AGAIN = (
    "Take all randomness from the seed, do not read the clock, and keep no state on the class "
    "or in the module."
)


async def determinism(harness: Harness, episodes: Sequence[Episode]) -> AsyncIterator[Finding]:
    """Yield the first way in which the episodes fail to replay.

    Each check rests on those before.
    """
    run = harness.env.run("check", {}, None)
    for check in (
        _replayed_here,
        _replayed_in_other_processes,
        _replayed_interleaved,
        _replayed_with_rendering,
        _replayed_from_snapshot,
    ):
        if finding := await check(harness, run, episodes):
            yield finding
            return


async def _replayed_here(harness: Harness, run: Run, episodes: Sequence[Episode]) -> Finding | None:
    for episode in episodes:
        if found := await first_difference(harness.env_pool.new(harness.env.spec), run, episode):
            return _finding("not_exact", "Played again", found, episode, _AGAIN)
    return None


class _Replayer:
    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec

    async def differs(self, run: Run, episode: Episode) -> Difference | None:
        runner = runner_class(self._spec)(self._spec, InlineDispatcher, LONGEST_CALL)
        return await first_difference(runner, run, episode)


async def _replayed_in_other_processes(
    harness: Harness, run: Run, episodes: Sequence[Episode]
) -> Finding | None:
    remedy = "A set's order, hash() and id() differ between processes: sort, or use a list."
    for hash_seed in _HASH_SEEDS:
        child = await WorkerProcess.start(PYTHONHASHSEED=hash_seed)
        try:
            await child.create(_Replayer, harness.env.spec)
            for episode in reversed(episodes):
                if found := await child.call("differs", run, episode):
                    return _finding("not_exact", "In another process", found, episode, remedy)
        except Fault as fault:
            return Finding(fault.cause, f"It cannot be played in another process: {fault}")
        finally:
            await child.kill()
    return None


async def _replayed_interleaved(
    harness: Harness, run: Run, episodes: Sequence[Episode]
) -> Finding | None:
    """Replay the episodes a turn each, as a run does, to find state that `reset` hides."""
    async with AsyncExitStack() as stack:
        going = []
        for episode in episodes:
            runner = harness.env_pool.new(harness.env.spec)
            session = await stack.enter_async_context(replaying(runner, run, episode))
            going.append((episode, replay_turns(session, episode)))
        while going:
            episode, turns = going.pop(0)
            try:
                if await anext(turns, None) is not None:
                    going.append((episode, turns))
            except Fault as fault:
                remedy = (
                    "Instances share state: a list or dict on the class, a global, or the global "
                    "random generator. Make it in reset, on self."
                )
                return _of_fault("shared_state", "Beside other episodes", fault, episode, remedy)
    return None


async def _replayed_with_rendering(
    harness: Harness, run: Run, episodes: Sequence[Episode]
) -> Finding | None:
    episode = max(episodes, key=lambda each: len(each.turns))
    async with replaying(harness.env_pool.new(harness.env.spec), run, episode) as session:
        try:
            async for _ in replay_turns(session, episode, 300):
                if await session.runner.render() is None:
                    break
        except Fault as fault:
            remedy = "Drawing a frame must change nothing, and draw from no shared generator."
            return _of_fault("render", "With a frame drawn each turn", fault, episode, remedy)
    return None


async def _replayed_from_snapshot(
    harness: Harness, run: Run, episodes: Sequence[Episode]
) -> Finding | None:
    for episode in (each for each in episodes if len(each.turns) > 1):
        half, spec = len(episode.turns) // 2, harness.env.spec
        async with (
            replaying(harness.env_pool.new(spec), run, episode) as first,
            replaying(harness.env_pool.new(spec), run, episode) as second,
        ):
            try:
                async for _ in replay_turns(first, episode, half):
                    pass
                if (snapshot := await first.snapshot()).state is None:
                    return None
                await restore(second, snapshot)
                for number, turn in islice(enumerate(episode.turns, 1), half, None):
                    steps = await second.step(turn.decision, turn.exchanges)
                    same_steps(episode, number, turn.steps, steps)
            except Fault as fault:
                how, remedy = f"Restored to turn {half}", "A snapshot must hold all of the state."
                return _of_fault("snapshot", how, fault, episode, remedy)
    return None


def _of_fault(kind: str, how: str, fault: Fault, episode: Episode, remedy: str) -> Finding:
    if isinstance(fault, Diverged):
        return _finding(kind, how, fault.difference, episode, remedy)
    return Finding(kind, f"{how}, {fault}. {remedy}", episode.result.seed, moves_of(episode))


def _finding(kind: str, how: str, found: Difference, episode: Episode, remedy: str) -> Finding:
    message = f"{how}, the episode {found.told}. {remedy}"
    return Finding(kind, message, episode.result.seed, moves_of(episode, found.turn))
