"""Groups of episodes from the same seed, as a `GRPOTrainer` takes them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

from datasets import Dataset

from rollyard.core.errors import Fault, UsageError, first_of
from rollyard.core.record import Episode, Result, Run
from rollyard.core.seeds import Seeds
from rollyard.exports.tokens import token_samples
from rollyard.rollout.finalize import finalize
from rollyard.rollout.session import Session, run_episode
from rollyard.runs.plan import check_counts
from rollyard.runs.worker import OnResult
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.train.llm import env_source
from rollyard.train.llm.group_rewards import ATTEMPTS, GroupStats, lost, ranked
from rollyard.train.llm.sampling import Sampled, Sampler
from rollyard.util.aio import run_blocking
from rollyard.util.json import JsonObject

_FEWEST_ROWS = 256
"""TRL drops a last batch that is not full, which with few seeds would be the only one."""


@dataclass
class Groups:
    source: env_source.EnvSource
    store: Store
    run_id: str
    max_turns: int | None
    max_length: int | None
    tool_style: str
    stats: GroupStats = field(default_factory=GroupStats)

    def __post_init__(self) -> None:
        check_counts(max_turns=self.max_turns, max_length=self.max_length)

    def inputs(self, seeds: Seeds) -> dict[str, Any]:
        rows = islice(cycle(seeds), len(seeds) * -(-_FEWEST_ROWS // len(seeds)))
        return {
            "train_dataset": Dataset.from_dict({"prompt": [f"seed {seed}" for seed in rows]}),
            "rollout_func": self.roll_out,
            "reward_funcs": episode_return,
        }

    def roll_out(self, prompts: Sequence[str], trainer: Any) -> JsonObject:
        """TRL gives each seed once for each episode of its group."""
        if trainer.accelerator.num_processes > 1:
            raise UsageError("rollyard's episodes need a trainer of one process. Launch just one.")
        episodes = run_blocking(self._play_all([*map(_seed_in, prompts)], trainer))
        if all(map(lost, episodes)) and (failure := episodes[0].result.failure):
            raise Fault(failure.cause, f"each episode of a batch failed: {failure.message}")
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        groups = [ranked(episodes[at : at + size]) for at in range(0, len(episodes), size)]
        self.stats.add(episodes, groups)
        rows = [_row(episode, trainer.eos_token_ids[0]) for episode in episodes]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return columns | {
            "logprobs": columns["logprobs"] if trainer.use_vllm else None,
            "episode_return": [reward for group in groups for reward in group],
            "episode_id": [episode.result.id for episode in episodes],
        }

    async def _play_all(self, seeds: list[int], trainer: Any) -> list[Episode]:
        sampler = Sampler(trainer, len(seeds), self.tool_style, self.max_length)
        shown, attempts = Sampled(sampler, 0), list[StoredEpisode]()
        settings = replace(
            self.source.run.settings,
            policy=shown.name,
            policy_settings=shown.settings() | {"history": None, "training": "grpo"},
            max_turns=self.max_turns,
        )
        run = replace(self.source.run, id=self.run_id, settings=settings)

        async def keep(played: StoredEpisode) -> None:
            attempts.append(played)

        async def lane(number: int, new_runner: env_source.NewRunner) -> StoredEpisode:
            with sampler.lane():
                for attempt in range(1, ATTEMPTS + 1):
                    pending = Result(
                        run_id=run.id, seed=seeds[number], repeat=number, attempt=attempt
                    )
                    session = Session(new_runner(), pending, self.max_turns)
                    played = await self._play(session, Sampled(sampler, number), run, keep)
                    if not (played.result.failure and lost(played.episode())):
                        break
            return played

        async def watch() -> None:
            await sampler.broken

        try:
            async with self.source.open() as new_runner, asyncio.TaskGroup() as group:
                watching = group.create_task(watch())
                lanes = [group.create_task(lane(at, new_runner)) for at in range(len(seeds))]
                await asyncio.wait(lanes)
                watching.cancel()
        except BaseExceptionGroup as errors:
            raise first_of(errors) from None
        self.store.add(attempts)
        self.store.close()
        return [each.result().episode() for each in lanes]

    async def _play(
        self, session: Session, policy: Sampled, run: Run, keep: OnResult
    ) -> StoredEpisode:
        try:
            await run_episode(session, policy)
        finally:
            played = await finalize(session, self.source.scorer, keep, run)
        if played.fatal:
            raise played.fatal
        if (failure := played.result.failure) and failure.cause == "prompt_too_long":
            raise UsageError(f"{policy.overflow} Lower max_completion_length, or raise the limit.")
        return played


def episode_return(episode_return: list[float | None], **others: object) -> list[float | None]:
    """TRL passes on each column of a rollout by name. It leaves a None out of its group."""
    return episode_return


def _row(episode: Episode, end: int) -> JsonObject:
    """Read from the record, so that the store holds what was trained on."""
    samples = [*token_samples(episode, "policy")]
    if not samples or lost(episode):
        return {"prompt_ids": [end], "completion_ids": [end], "env_mask": [0], "logprobs": [0.0]}
    [sample] = samples
    first = sample["mask"].index(1)
    return {
        "prompt_ids": sample["input_ids"][:first],
        "completion_ids": sample["input_ids"][first:],
        "env_mask": sample["mask"][first:],
        "logprobs": sample["logprobs"] and sample["logprobs"][first:],
    }


def _seed_in(prompt: object) -> int:
    if isinstance(prompt, str) and (number := prompt.removeprefix("seed ")).isdecimal():
        return int(number)
    raise UsageError(f"{str(prompt)[:60]!r} names no seed. A row's prompt must be like 'seed 17'.")
