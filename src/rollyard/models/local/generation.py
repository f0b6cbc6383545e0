"""Sampling from a transformers model, a batch at a time. Importing this loads torch.

`generate` in transformers draws a whole batch from one generator, and carries finished rows to the
end. Here each row has its own generator, and leaves the batch when it is done.
"""

import inspect
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from rollyard.core.errors import ContextOverflow, Fault, UsageError
from rollyard.models.local.loading import LoadedModel
from rollyard.util.json import JsonObject

MAX_TOKENS = 512
"""The length of a reply, unless the request says otherwise."""
BATCH_TOKENS = {"cpu": 16_384, "cuda": 131_072}
"""Rows × the longest that a row may grow. It is halved whenever a GPU's memory runs out."""
PREFILL_TOKENS = {"cpu": 2_048, "cuda": 16_384}


@dataclass(slots=True, eq=False)
class Row:
    """One request, and what has been sampled for it so far."""

    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    wants_logprobs: bool
    seed: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class _Abandoned(Exception):
    """Nobody waits for this batch any more."""


class Generator:
    """Samples replies from a loaded model, in batches that fit its memory."""

    def __init__(self, weights: LoadedModel) -> None:
        self.weights, self._model, name = weights, weights.model, weights.name
        self._name, self._device = name, self._model.device.type
        self._inputs = inspect.signature(self._model.forward).parameters
        # transformers renamed this argument during version 5.
        self._cache_name = "cache" if "cache" in self._inputs else "past_key_values"
        if self._cache_name not in self._inputs:
            raise UsageError(f"hf: cannot run '{name}', as it keeps no key-value cache. Serve it.")
        self._batch_tokens = BATCH_TOKENS.get(self._device, BATCH_TOKENS["cpu"])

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
            if len(rows) == 1:
                remedy = "Use --history, a lower --max-tokens, or a smaller model."
                raise Fault("out_of_memory", f"{self._name} ran out of memory. {remedy}") from None
            self._batch_tokens //= 2
        finally:
            for hook in hooks:
                hook.remove()

    def response(self, row: Row) -> JsonObject:
        logprobs = row.logprobs if row.wants_logprobs else None
        return self.weights.response(row.prompt, row.tokens, logprobs)

    @torch.inference_mode()
    def _decode(self, rows: list[Row], wanted: Callable[[Row], bool]) -> Iterator[Row]:
        """Prefill the left-padded prompts in chunks, and then sample a token at a time."""
        device = self._device
        draws = {row: torch.Generator(device).manual_seed(row.seed) for row in rows}
        width = max(len(row.prompt) for row in rows)
        tokens = torch.zeros((len(rows), width), dtype=torch.long, device=device)
        mask = torch.zeros_like(tokens)
        for index, row in enumerate(rows):
            row.tokens, row.logprobs = [], []
            tokens[index, -len(row.prompt) :] = torch.tensor(row.prompt)
            mask[index, -len(row.prompt) :] = 1

        cache: Any = None
        stride = max(1, PREFILL_TOKENS.get(device, PREFILL_TOKENS["cpu"]) // len(rows))
        for end in range(stride, width + stride, stride):
            logits, cache = self._forward(tokens[:, end - stride : end], mask[:, :end], cache)

        while True:
            going = []
            for index, row in enumerate(rows):
                if not wanted(row):
                    continue
                _sample(row, logits[index], draws[row])
                if row.tokens[-1] in self.weights.ends or len(row.tokens) >= row.max_tokens:
                    yield row
                else:
                    going.append(index)
            if not going:
                return
            if len(going) < len(rows):
                kept = torch.tensor(going, device=device)
                rows, mask = [rows[index] for index in going], mask[kept]
                cache.reorder_cache(kept)
            tokens = torch.tensor([row.tokens[-1:] for row in rows], device=device)
            mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
            logits, cache = self._forward(tokens, mask, cache)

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


def _sample(row: Row, logits: torch.Tensor, draws: torch.Generator) -> None:
    """Append one token to the row, drawn with its temperature, top-k and top-p."""
    scores = logits
    if row.temperature > 1e-5:
        scores = logits / row.temperature
        if 0 < row.top_k < len(scores):
            scores = scores.masked_fill(scores < scores.topk(row.top_k).values[-1], -torch.inf)
        if row.top_p < 1:
            ranked = scores.sort(descending=True).values
            last = (ranked.softmax(0).cumsum(0) < row.top_p).sum().clamp(max=len(ranked) - 1)
            scores = scores.masked_fill(scores < ranked[last], -torch.inf)
        # Gumbel noise is tied to each token, so rounding that varies with the batch can change the
        # draw only when the best two all but tie.
        uniform = torch.rand(scores.shape, generator=draws, device=scores.device)
        scores = scores - (-uniform.log()).log()
    token = int(scores.argmax())
    row.tokens.append(token)
    if row.wants_logprobs:
        row.logprobs.append(float(logits[token] - logits.logsumexp(0)))
