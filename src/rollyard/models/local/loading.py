"""A transformers model in memory, with its tokenizer. Importing this loads torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from rollyard.core.errors import UsageError
from rollyard.models.local.template import Template
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redact


class LoadedModel:
    """A model's weights, tokenizer and chat template, with its context length and end tokens."""

    def __init__(self, name: str, tokenizer: Any, model: Any) -> None:
        self.name, self.tokenizer, self.model = name, tokenizer, model
        self.template = Template(tokenizer, name)
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.context: int = positions or int(tokenizer.model_max_length)
        own = model.generation_config.eos_token_id
        ends = tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])
        self.ends: set[int] = {token for token in ends if token is not None}

    @staticmethod
    def load(name: str, **options: object) -> "LoadedModel":
        """Load a model from a folder or the Hub, onto a GPU if there is one."""
        cuda, library = torch.cuda.is_available(), _library()
        # Half precision is slow on most CPUs, and its rounding would let the batch change a reply.
        options = {"dtype": "auto" if cuda else torch.float32, **options}
        with _finding(name) as source:
            tokenizer = library.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            model = library.AutoModelForCausalLM.from_pretrained(
                source, **{"trust_remote_code": False} | options
            )
            placed = model.to("cuda") if cuda and "device_map" not in options else model
        return LoadedModel(name, tokenizer, placed.eval())

    def response(
        self, prompt: list[int], tokens: list[int], logprobs: Sequence[float | None] | None
    ) -> JsonObject:
        """Return a chat completion, with its token ids where vLLM puts them."""
        stopped = tokens[-1] in self.ends
        text = self.tokenizer.decode(tokens[: -1 if stopped else None], skip_special_tokens=True)
        choice: JsonObject = {
            "index": 0,
            "message": {"role": "assistant", "content": text},
            "finish_reason": "stop" if stopped else "length",
            "token_ids": tokens,
        }
        if logprobs is not None:
            choice["logprobs"] = {
                "content": [
                    {"token": self.tokenizer.decode([token]), "logprob": logprob}
                    for token, logprob in zip(tokens, logprobs, strict=True)
                ]
            }
        return {
            "object": "chat.completion",
            "model": self.name,
            "choices": [choice],
            "prompt_token_ids": prompt,
            "usage": {
                "prompt_tokens": len(prompt),
                "completion_tokens": len(tokens),
                "total_tokens": len(prompt) + len(tokens),
            },
        }


def parameters_of(name: str) -> int:
    """Return a model's number of parameters, without fetching or loading its weights."""
    library = _library()
    with _finding(name) as source, torch.device("meta"):
        config = library.AutoConfig.from_pretrained(source, trust_remote_code=False)
        return library.AutoModelForCausalLM.from_config(config).num_parameters()


@contextmanager
def _finding(name: str) -> Iterator[str]:
    """Yield the name to give transformers, and turn any failure to load into a `UsageError`."""
    folder = expanded(name)
    if name.startswith(("/", ".", "~")) and not folder.is_dir():
        raise UsageError(f"there is no model folder at '{name}'")
    try:
        yield str(folder) if folder.is_dir() else name
    except (torch.OutOfMemoryError, MemoryError):
        raise UsageError(f"'{name}' does not fit in memory. Use a smaller model.") from None
    except Exception as error:  # noqa: BLE001 (the hub and each file format have errors of their own)
        words = redact(" ".join(str(error).split()))[:300].rstrip(".")
        raise UsageError(
            f"could not load the model '{name}': {words}. Give a folder that holds a model, or a "
            "name on the Hugging Face Hub such as HuggingFaceTB/SmolLM2-135M-Instruct."
        ) from None


def _library() -> Any:
    library: Any = transformers
    library.logging.disable_progress_bar()
    return library
