"""Groups of episodes from the same seed, as a `GRPOTrainer` takes them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from datasets import Dataset

from rollyard.core.errors import Fault, UsageError
from rollyard.core.model import POLICY
from rollyard.core.record import Episode
from rollyard.core.seeds import Seeds
from rollyard.exports.tokens import token_samples
from rollyard.rollout.programs.program import Program
from rollyard.runs.accounts import warn_of_unasked_roles
from rollyard.runs.plan import changes, check_counts
from rollyard.store.store import Store
from rollyard.train.llm.batch_player import Assignment, BatchPlayer
from rollyard.train.llm.env_source import EnvSource
from rollyard.train.llm.group_rewards import lost, ranked
from rollyard.train.llm.group_stats import GroupStats
from rollyard.train.llm.sampler import Sampler
from rollyard.util.aio import run_blocking
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

_FEWEST_ROWS = 256
"""TRL drops a last batch that is not full, which with few seeds would be the only one."""
_PROGRAM_PATIENCE = 2.0
"""Seconds that programs wait for a slow one, as their own clocks run meanwhile."""


@dataclass
class Groups:
    """The source of GRPO's rollouts, which plays each batch's episodes and stores them."""

    source: EnvSource
    store: Store
    run_id: str
    max_turns: int | None
    max_length: int | None
    tool_style: str
    program: Program | None = None
    stats: GroupStats = field(default_factory=GroupStats)
    branches: list[list[JsonObject]] = field(default_factory=list)
    """For each episode of the last batch, its rows after the first. Only a program's has any."""
    stored_in: str | None = None
    """The run of the last batch. It is not `run_id` if that was made with other settings."""

    def __post_init__(self) -> None:
        check_counts(max_turns=self.max_turns, max_length=self.max_length)

    def inputs(self, seeds: Seeds) -> dict[str, Any]:
        """Return the arguments that make a `GRPOTrainer` train on these seeds."""
        seats = self.source.seats
        endings = [f" as {seat}" for seat in seats] if len(seats) > 1 else [""]
        prompts = [f"seed {seed}{ending}" for seed in seeds for ending in endings]
        prompts *= -(-_FEWEST_ROWS // len(prompts))
        return {
            "train_dataset": Dataset.from_dict({"prompt": prompts}),
            "rollout_func": self.roll_out,
            "reward_funcs": episode_return,
        }

    def roll_out(self, prompts: Sequence[str], trainer: Any) -> JsonObject:
        """Play an episode for each prompt, and return TRL's columns of tokens and rewards.

        TRL gives each prompt once for each episode of its group.
        """
        if trainer.accelerator.num_processes > 1:
            raise UsageError(
                "rollyard's episodes need a trainer of one process. Launch just one, or train "
                "through `rollyard serve`."
            )
        episodes = run_blocking(self._play([*map(self._assignment, prompts)], trainer))
        if all(map(lost, episodes)) and (failure := episodes[0].result.failure):
            raise Fault(failure.cause, f"each episode of a batch failed: {failure.message}")
        if all("no_model_calls" in each.result.warnings for each in episodes):
            raise UsageError(
                "the program called no model in a whole batch, so there is nothing to train. It "
                "must take its address and key from the environment, as OPENAI_BASE_URL and so on."
            )
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        groups = [ranked(episodes[at : at + size]) for at in range(0, len(episodes), size)]
        self.stats.add(episodes, groups)
        rows = [_rows(episode, trainer.eos_token_ids[0]) for episode in episodes]
        self.branches = [each[1:] for each in rows]
        columns = {name: [each[0][name] for each in rows] for name in rows[0][0]}
        return columns | {
            "logprobs": columns["logprobs"] if trainer.use_vllm else None,
            "episode_return": [reward for group in groups for reward in group],
            "episode_id": [episode.result.id for episode in episodes],
        }

    async def _play(self, assignments: list[Assignment], trainer: Any) -> list[Episode]:
        patience = _PROGRAM_PATIENCE if self.program else None
        sampler = Sampler(trainer, len(assignments), self.tool_style, self.max_length, patience)
        player = BatchPlayer(self.source, sampler, self.run_id, self.max_turns, self.program)
        played = await player.play(assignments)
        self.store.add(player.attempts)
        if self.stored_in is None:
            self.stored_in = played[0].result.run_id
            self._warn_of_settings(self.stored_in)
        self.store.close()
        return [each.episode() for each in played]

    def _warn_of_settings(self, run_id: str) -> None:
        """After the first batch, warn of settings that changed, and of roles that made no call."""
        if run_id != self.run_id:
            before, now = (self.store.run(each).settings for each in (self.run_id, run_id))
            changed = "; ".join(changes(before, now))
            log.warning(
                "Since run %s, %s. Episodes now go to run %s.", self.run_id, changed, run_id
            )
        if self.source.run.settings.roles:
            warn_of_unasked_roles(self.store.report(run_id))

    def _assignment(self, prompt: object) -> Assignment:
        """Return the seed and the seat in a prompt such as `seed 17` or `seed 17 as first`."""
        number, _, seat = str(prompt).removeprefix("seed ").partition(" as ")
        seats = self.source.seats
        if not (isinstance(prompt, str) and number.isdecimal()):
            raise UsageError(
                f"{str(prompt)[:60]!r} names no seed. A row's prompt must be like 'seed 17'."
            )
        if seat and seat not in seats:
            known = f"Choose from: {', '.join(seats)}." if seats else "Name only the seed."
            raise UsageError(f"{prompt[:60]!r} names no seat that is trained. {known}")
        return Assignment(int(number), seat or next(iter(seats), None))


def episode_return(episode_return: list[float | None], **others: object) -> list[float | None]:
    """Return the rewards that the rollout computed, as TRL's reward function.

    TRL passes on each column of a rollout by name. It leaves a None out of its group.
    """
    return episode_return


def _rows(episode: Episode, end: int) -> list[JsonObject]:
    """Return the tokens, mask and logprobs of each of an episode's branches.

    They are read from the record, so that the store holds what was trained on.
    """
    samples = [] if lost(episode) else [*token_samples(episode, POLICY)]
    empty = {"prompt_ids": [end], "completion_ids": [end], "env_mask": [0], "logprobs": [0.0]}
    return [*map(_row, samples)] or [empty]


def _row(sample: JsonObject) -> JsonObject:
    first = sample["mask"].index(1)
    return {
        "prompt_ids": sample["input_ids"][:first],
        "completion_ids": sample["input_ids"][first:],
        "env_mask": sample["mask"][first:],
        "logprobs": sample["logprobs"] and sample["logprobs"][first:],
    }
