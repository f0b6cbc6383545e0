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
    """The source of GRPO's rollouts, which plays each batch's episodes and stores them."""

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
        """Return the arguments that make a `GRPOTrainer` train on these seeds."""
        rows = islice(cycle(seeds), len(seeds) * -(-_FEWEST_ROWS // len(seeds)))
        return {
            "train_dataset": Dataset.from_dict({"prompt": [f"seed {seed}" for seed in rows]}),
            "rollout_func": self.roll_out,
            "reward_funcs": episode_return,
        }

    def roll_out(self, prompts: Sequence[str], trainer: Any) -> JsonObject:
        """Play an episode for each prompt, and return TRL's columns of tokens and rewards.

        TRL gives each seed once for each episode of its group.
        """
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
        """Play and store a batch at once, with retries. Return each seed's last attempt."""
        sampler = Sampler(trainer, len(seeds), self.tool_style, self.max_length)
        shown, attempts = Sampled(sampler, 0), list[StoredEpisode]()
        settings = replace(
            self.source.run.settings,
            policy=shown.name,
            policy_settings=shown.settings() | {"history": None, "training": "grpo"},
            max_turns=self.max_turns,
        )
        run = replace(self.source.run, id=self.run_id, settings=settings)

        async def on_result(played: StoredEpisode) -> None:
            attempts.append(played)

        async def slot(number: int, new_runner: env_source.NewRunner) -> StoredEpisode:
            with sampler.slot():
                for attempt in range(1, ATTEMPTS + 1):
                    pending = Result(
                        run_id=run.id, seed=seeds[number], repeat=number, attempt=attempt
                    )
                    session = Session(new_runner(), pending, self.max_turns)
                    played = await self._play(session, Sampled(sampler, number), run, on_result)
                    if not (played.result.failure and lost(played.episode())):
                        break
            return played

        async def watch() -> None:
            await sampler.broken

        try:
            async with self.source.open() as new_runner, asyncio.TaskGroup() as group:
                watching = group.create_task(watch())
                slots = [group.create_task(slot(at, new_runner)) for at in range(len(seeds))]
                await asyncio.wait(slots)
                watching.cancel()
        except BaseExceptionGroup as errors:
            raise first_of(errors) from None
        self.store.add(attempts)
        self.store.close()
        return [each.result().episode() for each in slots]

    async def _play(
        self, session: Session, policy: Sampled, run: Run, on_result: OnResult
    ) -> StoredEpisode:
        """Play and score one episode. Raise an error that every episode would meet."""
        try:
            await run_episode(session, policy)
        finally:
            played = await finalize(session, self.source.scorer, on_result, run)
        if played.fatal:
            raise played.fatal
        if (failure := played.result.failure) and failure.cause == "prompt_too_long":
            raise UsageError(f"{policy.overflow} Lower max_completion_length, or raise the limit.")
        return played


def episode_return(episode_return: list[float | None], **others: object) -> list[float | None]:
    """Return the rewards that the rollout computed, as TRL's reward function.

    TRL passes on each column of a rollout by name. It leaves a None out of its group.
    """
    return episode_return


def _row(episode: Episode, end: int) -> JsonObject:
    """Return an episode's tokens, mask and logprobs.

    They are read from the record, so that the store holds what was trained on.
    """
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
    """Return the seed in a prompt such as `seed 17`."""
    if isinstance(prompt, str) and (number := prompt.removeprefix("seed ")).isdecimal():
        return int(number)
    raise UsageError(f"{str(prompt)[:60]!r} names no seed. A row's prompt must be like 'seed 17'.")
