"""Sampling from a transformers model, a batch at a time. Importing this loads torch.

`generate` in transformers draws a whole batch from one generator, and carries finished rows to the
end. Here each row has its own generator, and leaves the batch when it is done.
"""

import inspect
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from rollyard.core.errors import ContextOverflow, Fault, UsageError
from rollyard.models.local.batch import Batch, SharingBatch
from rollyard.models.local.batch_cache import states_in
from rollyard.models.local.loading import LoadedModel
from rollyard.models.local.prefix_cache import PrefixCache, States
from rollyard.models.local.row import Row
from rollyard.util.json import JsonObject
from rollyard.util.machine import free_memory

MAX_TOKENS = 512
"""The length of a reply, unless the request says otherwise."""
BATCH_TOKENS = {"cpu": 32_768, "cuda": 131_072}
"""Rows × the longest that a row may grow. It is halved whenever a GPU's memory runs out."""
MEMORY_SHARE = 0.25
"""Of the free memory: the most for a batch's keys and values, and again for the prefix cache."""
_ENTRIES_A_REQUEST, _FEWEST_ENTRIES = 4, 32
"""What bounds the prefix cache's entries, so that ended episodes do not fill its memory."""


class _Abandoned(Exception):
    """Nobody waits for this batch any more."""


class Generator:
    """Samples replies from a loaded model, in batches that fit its memory.

    It keeps the keys and values of what it has read, so the weights must not change meanwhile.
    """

    def __init__(self, weights: LoadedModel) -> None:
        self.weights, self._model, name = weights, weights.model, weights.name
        self._name, self._device = name, self._model.device.type
        self._inputs = inspect.signature(self._model.forward).parameters
        # transformers renamed this argument during version 5.
        self._cache_name = "cache" if "cache" in self._inputs else "past_key_values"
        if self._cache_name not in self._inputs:
            raise UsageError(f"hf: cannot run '{name}', as it keeps no key-value cache. Serve it.")
        self._batch_tokens = BATCH_TOKENS.get(self._device, BATCH_TOKENS["cpu"])
        self._like, self._prefixes = self._probe(), PrefixCache(0, _FEWEST_ENTRIES)
        if self._like:
            free = _free_on_gpu() if self._device == "cuda" else free_memory()
            fitting = int(MEMORY_SHARE * free) // sum(each.nbytes for each in self._like)
            self._prefixes.max_tokens = fitting
            self._batch_tokens = min(self._batch_tokens, fitting)

    @property
    def reuses_prefixes(self) -> bool:
        """Whether a token's states depend on the tokens before it alone, and can be kept."""
        return self._like is not None

    def prepare(self, request: JsonObject) -> Row:
        """Tokenize a request. Raises `ContextOverflow` if it leaves no room for a reply."""
        prompt = self.weights.template.tokens(request)
        room = self.weights.context - len(prompt)
        if room < 1:
            raise ContextOverflow(
                f"the conversation has {len(prompt):,} tokens, and {self._name} holds "
                f"{self.weights.context:,}. --history N keeps the conversation short."
            )

        def setting(name: str, neutral: float) -> Any:
            own = getattr(self._model.generation_config, name, None)
            return request.get(name, neutral if own is None else own)

        return Row(
            prompt,
            max_tokens=min(request.get("max_tokens", MAX_TOKENS), room),
            temperature=setting("temperature", 1.0),
            top_p=setting("top_p", 1.0),
            top_k=setting("top_k", 0),
            wants_logprobs=bool(request.get("logprobs")),
            seed=request.get("seed", secrets.randbits(63)) % 2**63,
        )

    def batch(self, waiting: Iterable[Row]) -> list[Row]:
        """Return the row that has waited longest, and as many of the nearest in length as fit."""
        first, *others = waiting
        entries = _ENTRIES_A_REQUEST * (1 + len(others))
        self._prefixes.max_entries = max(self._prefixes.max_entries, entries)
        rows, prompt, reply = [first], len(first.prompt), first.max_tokens
        for row in sorted(others, key=lambda row: abs(len(row.prompt) - len(first.prompt))):
            prompt, reply = max(prompt, len(row.prompt)), max(reply, row.max_tokens)
            if (len(rows) + 1) * (prompt + reply) > self._batch_tokens:
                break
            rows.append(row)
        return rows

    def generate(self, rows: list[Row], wanted: Callable[[Row], bool]) -> Iterator[Row]:
        """Yield each row as it finishes. One that is not yielded may be given again."""

        def check(*_: object) -> None:
            if not any(map(wanted, rows)):
                raise _Abandoned

        # Checked before each layer, as one pass over long prompts can take many seconds.
        stacks = (each for each in self._model.modules() if isinstance(each, torch.nn.ModuleList))
        hooks = [
            layer.register_forward_pre_hook(check) for layer in max(stacks, key=len, default=())
        ]
        try:
            yield from self._decode(rows, wanted)
        except _Abandoned:
            return
        except torch.OutOfMemoryError:
            if self._prefixes.size:
                self._prefixes.shrink()
            elif len(rows) > 1:
                self._batch_tokens //= 2
            else:
                remedy = "Use --history, a lower --max-tokens, or a smaller model."
                raise Fault("out_of_memory", f"{self._name} ran out of memory. {remedy}") from None
        finally:
            for hook in hooks:
                hook.remove()

    def response(self, row: Row) -> JsonObject:
        logprobs = row.logprobs if row.wants_logprobs else None
        return self.weights.response(row.prompt, row.tokens, logprobs)

    @torch.inference_mode()
    def _decode(self, rows: list[Row], wanted: Callable[[Row], bool]) -> Iterator[Row]:
        """Read the prompts, and then sample a token at a time."""
        given = rows, self._forward, self._device
        batch = SharingBatch(*given, self._prefixes, self._like) if self._like else Batch(*given)
        draws = {row: torch.Generator(self._device).manual_seed(row.seed) for row in rows}
        for row in rows:
            row.tokens, row.logprobs = [], []
        logits = batch.prefill()
        while True:
            going = defaultdict(list)
            for index, sequence in enumerate(batch.sequences):
                for row in filter(wanted, sequence):
                    row.sample(logits[index], draws[row])
                    if row.tokens[-1] in self.weights.ends or len(row.tokens) >= row.max_tokens:
                        batch.remember(index, row)
                        yield row
                    else:
                        going[index, row.tokens[-1]].append(row)
            if not going:
                return
            logits = batch.decode([(index, same) for (index, _), same in going.items()])

    @torch.inference_mode()
    def _probe(self) -> States | None:
        """Return the states of one token, or None if this model's cannot be reused."""
        one = torch.ones((1, 1), dtype=torch.long, device=self._device)
        cache = self._forward(one - 1, one, None)[1]
        return states_in(cache, self._model) if "position_ids" in self._inputs else None

    def _forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, cache: Any
    ) -> tuple[torch.Tensor, Any]:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        optional = {self._cache_name: cache, "position_ids": positions, "logits_to_keep": 1}
        output = self._model(
            input_ids=tokens,
            attention_mask=mask,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._inputs},
        )
        return output.logits[:, -1].float(), getattr(output, self._cache_name)


def _free_on_gpu() -> int:
    """Return the free bytes, with those that torch keeps for reuse, as after a backward pass."""
    kept = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + kept
