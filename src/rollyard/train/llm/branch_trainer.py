"""GRPO on episodes of several branches, as a program's are. TRL has one sequence an episode."""

from typing import Any

import torch

from rollyard.core.errors import UsageError
from rollyard.models.local.loading import LoadedModel
from rollyard.train.llm.groups import Groups
from rollyard.train.llm.tree_trainer import TreeTrainer
from rollyard.util.json import JsonObject

_TOKEN_LOSSES = ("dapo", "cispo")
"""The losses that sum over tokens, and so do not care how those are divided into sequences."""
_NEEDED = {
    "beta": 0.0,
    "importance_sampling_level": "token",
    "mask_truncated_completions": False,
    "entropy_coef": 0.0,
    "use_adaptive_entropy": False,
    "top_entropy_quantile": 1.0,
    "off_policy_mask_threshold": None,
}


def check_branches(args: Any) -> None:
    """Raise `UsageError` for settings that TRL applies to only one sequence of an episode."""
    wrong = [name for name, needed in _NEEDED.items() if getattr(args, name) != needed]
    if args.loss_type not in _TOKEN_LOSSES:
        wrong.append(f"loss_type={args.loss_type}")
    if args.gradient_accumulation_steps % (args.steps_per_generation * args.num_iterations):
        wrong.append("a batch that serves several steps (num_iterations, steps_per_generation)")
    corrects = args.use_vllm and args.vllm_importance_sampling_correction
    if corrects and args.vllm_importance_sampling_mode.startswith("sequence"):
        wrong.append("a vllm_importance_sampling_mode other than token_truncate or token_mask")
    if wrong:
        raise UsageError(
            "a program's episode may have several branches, which TRL cannot train as one with "
            f"these settings: {'; '.join(wrong)}. Leave them out. Or play the program with `eval`, "
            "and give the run to `finetune sft`, or `export --format tokens` to another trainer."
        )


class BranchTrainer(TreeTrainer):
    """A trainer that gives each further branch the advantage of its episode's first."""

    aux_loss_enabled: bool

    def __init__(self, groups: Groups, weights: LoadedModel, **given: Any) -> None:
        super().__init__(weights, **given)
        self._groups = groups

    def _generate_and_score_completions(self, inputs: list[Any]) -> dict[str, Any]:
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        branches = batch["branches"] = self._groups.branches
        batch["num_items_in_batch"] += sum(sum(b["env_mask"]) for each in branches for b in each)
        return batch

    def compute_loss(self, model: Any, inputs: Any, *others: Any, **named: Any) -> torch.Tensor:
        """Return the loss of all branches.

        The further ones have their backward passes here, one by one, so that memory does not grow
        with their number.
        """
        # The experts' balance is a mean, and not a sum, so the first branches stand for all.
        further, balances, self.aux_loss_enabled = 0.0, self.aux_loss_enabled, False
        for advantage, branches in zip(inputs["advantages"], inputs["branches"], strict=True):
            for branch in branches:
                batch = self._alone(branch) | {"advantages": advantage[None]}
                batch["num_items_in_batch"] = inputs["num_items_in_batch"]
                loss = super().compute_loss(model, batch)
                self.accelerator.backward(loss)
                further += loss.item()
        self.aux_loss_enabled = balances
        return super().compute_loss(model, inputs, *others, **named) + further

    def _alone(self, branch: JsonObject) -> dict[str, torch.Tensor]:
        """Return a branch as a batch of one row."""
        columns = {
            "prompt_ids": branch["prompt_ids"],
            "prompt_mask": [1] * len(branch["prompt_ids"]),
            "completion_ids": branch["completion_ids"],
            "completion_mask": [1] * len(branch["completion_ids"]),
            "tool_mask": branch["env_mask"],
        }
        if self.use_vllm:
            logprobs = [torch.nan if each is None else each for each in branch["logprobs"]]
            columns["sampling_per_token_logps"] = logprobs
        device = self.accelerator.device
        return {name: torch.tensor([row], device=device) for name, row in columns.items()}
