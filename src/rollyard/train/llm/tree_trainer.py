"""GRPO that computes the tokens which a batch's episodes share only once."""

from typing import Any

import torch
from trl import GRPOTrainer

from rollyard.models.local.generation import Generator
from rollyard.models.local.loading import LoadedModel
from rollyard.train.llm.prefix_tree import PrefixTree

_MOST_TOKENS, _MOST_ATTENTION = 0.75, 2
"""What a tree may cost, beside a plain pass. Its attention grows with the square of its nodes."""


class TreeTrainer(GRPOTrainer):  # type: ignore[misc]
    """A trainer with TRL's own loss, which gets its log probabilities from a tree of prefixes."""

    def __init__(self, weights: LoadedModel, **given: Any) -> None:
        self._longest_in_tree = _longest_in_tree(weights)
        super().__init__(weights.model, processing_class=weights.tokenizer, **given)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        **named: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        rows, columns = input_ids.shape
        if columns <= self._longest_in_tree and not named.get("compute_aux_loss"):
            tree = PrefixTree.of(input_ids, attention_mask)
            nodes, tokens = len(tree.tokens), min(rows, named.get("batch_size") or rows) * columns
            if (
                0 < nodes <= _MOST_TOKENS * tokens
                and nodes**2 <= _MOST_ATTENTION * tokens * columns
            ):
                inputs = tree.inputs(input_ids.device)
                with self.accelerator.autocast():
                    output = model(**inputs, fused_lm_head=True)
                logprobs, entropy = tree.unpacked(output.log_probs)[:, -logits_to_keep:], None
                if named.get("compute_entropy"):
                    entropy = tree.unpacked(output.entropy)[:, -logits_to_keep:]
                return logprobs, entropy, None
        return super()._get_per_token_logps_and_entropies(
            model, input_ids, attention_mask, logits_to_keep, **named
        )


def _longest_in_tree(weights: LoadedModel) -> int:
    """Return the longest sequence that a tree's mask is right for, which may be 0.

    That mask takes the place of the model's own, and so of any window.
    """
    config = weights.model.config.get_text_config()
    takes_mask = config._attn_implementation == "sdpa" and not getattr(config, "alibi", False)
    if not (takes_mask and Generator(weights).reuses_prefixes):
        return 0
    windows = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))
    return min([weights.context, *filter(None, windows)])
