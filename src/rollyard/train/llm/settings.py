"""The settings of a fine-tuning, and their conversion to TRL's and PEFT's own."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import peft
import torch
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from rollyard.core.errors import RollyardError, UsageError, complaints, did_you_mean
from rollyard.models.json_repair import loads
from rollyard.rollout.judge import Judge
from rollyard.runs.plan import check_counts
from rollyard.store.store import Store
from rollyard.util.json import JsonObject
from rollyard.util.redaction import keys_in, redact

_LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
_WORDS = {"true": "true", "false": "false", "none": "null"}
_REFUSALS = ValueError, TypeError, ImportError, RuntimeError, ZeroDivisionError
_CREDENTIAL = re.compile(r"://[^/\s]*@|\b(use_auth_)?token\W+\w{8}")
"""An address with a password, or the Hub's token among a setting's own settings."""
_NOT_YOURS = {
    "output_dir": "Use --out.",
    "resume_from_checkpoint": "The same command resumes.",
    "max_length": "Use --max-length.",
    "packing_strategy": "The other strategies cut conversations.",
    "eval_strategy": "Use --eval-every.",
    "hub_token": "It would be stored with the checkpoints. Set HF_TOKEN.",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The settings that both kinds of fine-tuning take.

    `lora` is None to train every weight. Its values and `trl`'s are as they were typed.
    """

    model: str
    out: Path
    store: Store
    steps: int | None = None
    max_length: int | None = None
    tool_style: str = "auto"
    trl: Mapping[str, str] = field(default_factory=dict)
    lora: Mapping[str, str] | None = field(default_factory=dict)
    eval_split: str | None = None
    eval_every: int | None = None
    eval_count: int | None = None
    judge: Judge | None = None

    def __post_init__(self) -> None:
        counts = ("steps", "max_length", "eval_every", "eval_count")
        check_counts(**{f"--{name.replace('_', '-')}": getattr(self, name) for name in counts})
        if self.tool_style not in ("auto", "native", "prompt"):
            raise UsageError(f"--tool-style is '{self.tool_style}'. Use auto, native or prompt.")
        for name in self.trl.keys() & _NOT_YOURS.keys():
            raise UsageError(f"--trl cannot set {name}. {_NOT_YOURS[name]}")
        for name, text in {**self.trl, **(self.lora or {})}.items():
            if _CREDENTIAL.search(text) or any(keys_in(loads(text))):
                raise UsageError(
                    f"{name} holds a key, which would be stored with the checkpoints. Give it in "
                    "an environment variable, such as HF_TOKEN."
                )

    @property
    def evaluates(self) -> bool:
        return bool(self.eval_split or self.eval_every or self.eval_count)

    def config(self, cls: type, folder: Path, **usual: object) -> Any:
        """Return TRL's config, from our defaults and the user's settings."""
        gpu = torch.cuda.is_available()
        usual |= {
            "output_dir": str(folder),
            "bf16": gpu and torch.cuda.is_bf16_supported(),
            "dataloader_pin_memory": gpu,
            "logging_steps": 1,
            "save_total_limit": 2,
            "disable_tqdm": True,
        }
        given = _typed(cls, "--trl", self.trl) | ({"max_steps": self.steps} if self.steps else {})
        if given.get("fp16"):
            usual["bf16"] = False
        with refusals("TRL"):
            return cls(**usual | given)

    def adapter(self) -> Any:
        """Return PEFT's LoRA config, or None if every weight is trained."""
        if self.lora is None:
            return None
        with refusals("PEFT"):
            return peft.LoraConfig(**_LORA | _typed(peft.LoraConfig, "--lora", self.lora))


@contextmanager
def refusals(library: str, errors: tuple[type[Exception], ...] = _REFUSALS) -> Iterator[None]:
    """Turn the errors from a library's checks of its settings into a `UsageError`."""
    try:
        yield
    except RollyardError:
        raise
    except errors as error:
        words = redact(" ".join(str(error).split()))[:500].rstrip(".")
        raise UsageError(f"{library} refused the settings: {words}.") from None


def _typed(cls: type, flag: str, given: Mapping[str, str]) -> JsonObject:
    """Return settings parsed from text, and checked against the fields of a dataclass."""
    kinds: JsonObject = {each.name: each.type for each in fields(cls) if each.init}
    typed = {}
    for name, text in given.items():
        if name not in kinds:
            raise UsageError(f"{cls.__name__} has no setting '{name}'.{did_you_mean(name, kinds)}")
        value: Any = text
        with suppress(ValueError, RecursionError):
            value = json.loads(_WORDS.get(text.lower(), text))
        try:
            with suppress(PydanticUserError):  # Its type is the library's own, to check itself.
                TypeAdapter(kinds[name]).validate_python(value)
        except ValidationError as error:
            raise UsageError(f"{flag} {name} cannot be that: {complaints(error, 1)}.") from None
        typed[name] = value
    return typed
