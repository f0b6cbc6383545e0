"""Loading the model that is to be trained, and writing it out when it has been."""

import shutil
from pathlib import Path
from typing import Any

import torch

from rollyard.core.errors import UsageError
from rollyard.models.local.loading import LoadedModel, parameters_of
from rollyard.util.machine import free_memory

SMALLER = (
    "Lower --max-length or --trl per_device_train_batch_size, keep LoRA on, or use a smaller model."
)
CONFIG = "config.json"
"""transformers reads this first, so a folder that has it must hold the whole model."""

_GRADIENT_AND_MOMENTS = 12
"""The bytes that AdamW adds for each weight that it trains."""


def load(name: str, args: Any, *, whole: bool, copies: int = 1) -> LoadedModel:
    """Return the model to train, after checking that it fits in memory.

    A machine with no GPU kills what outgrows its memory, so the weights are counted first.
    `copies` counts any that an evaluation will load as an opponent.
    """
    options, args.model_init_kwargs = args.model_init_kwargs or {}, None
    if not (torch.cuda.is_available() or options):
        needed = parameters_of(name) * (4 * copies + _GRADIENT_AND_MOMENTS * whole)
        if needed > (free := free_memory()):
            raise UsageError(
                f"training {name} needs over {needed / 1e9:,.1f} GB of memory, and "
                f"{free / 1e9:,.1f} GB are free. Use a smaller model{', or LoRA' * whole}."
            )
    # A small step is lost to rounding in half precision. LoRA's own weights are always float32.
    return LoadedModel.load(name, **({"dtype": torch.float32} if whole else {}) | options)


def publish(model: Any, tokenizer: Any, out: Path) -> None:
    """Save the model with any adapter merged, so that it loads without PEFT.

    The adapter alone is kept beside it.
    """
    draft = out / ".model"
    shutil.rmtree(draft, ignore_errors=True)
    if hasattr(model, "merge_and_unload"):
        model.save_pretrained(draft / "adapter")
        model = model.merge_and_unload()
    model.config.use_cache = True  # The trainer switched it off.
    model.save_pretrained(draft)
    tokenizer.save_pretrained(draft)
    (out / CONFIG).unlink(missing_ok=True)
    shutil.rmtree(out / "adapter", ignore_errors=True)
    for file in sorted(draft.iterdir(), key=lambda each: each.name == CONFIG):
        file.replace(out / file.name)
    draft.rmdir()
