"""Sampling from the model that a `GRPOTrainer` is training, for a batch of episodes at once."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from rollyard.core.errors import ContextOverflow, Fault, UsageError
from rollyard.core.model import Exchange
from rollyard.models.local.generation import Generator
from rollyard.models.local.loading import LoadedModel
from rollyard.models.local.row import Row
from rollyard.models.settings import ModelSettings
from rollyard.train.llm.settings import refusals
from rollyard.util.json import JsonObject

_FILTERS = {"top_p": 1.0, "top_k": 0, "min_p": 0.0}
"""The settings that narrow the choice of tokens, each with the value at which it does not."""


def check_sampling(args: Any) -> None:
    """Raise `UsageError` for settings of TRL's with which episodes cannot be trained on."""
    if not args.max_completion_length or args.max_completion_length < 0:
        raise UsageError("max_completion_length bounds each reply. Set it to 1 or more.")
    if args.temperature <= 0 or not 0 < args.top_p <= 1 or not 0 <= (args.min_p or 0) <= 1:
        raise UsageError("give a temperature above 0, and a top_p and a min_p from 0 to 1.")
    given = {name: getattr(args, name) for name in _FILTERS} | (args.generation_kwargs or {})
    filters = [name for name, off in _FILTERS.items() if given[name] not in (None, off, -1)]
    if args.use_vllm and args.vllm_importance_sampling_correction and filters:
        raise UsageError(
            f"with vLLM, {' and '.join(filters)} would bias the importance ratios, as TRL takes no "
            "sampling mask from a rollout. Leave that out, or set "
            "vllm_importance_sampling_correction to false."
        )


class _Request(NamedTuple):
    slot: int
    row: Row
    response: asyncio.Future[JsonObject]


class Sampler:
    """Answers the episodes of one batch, whenever all that are still playing wait for a reply.

    So the same seed gives the same replies. With `patience`, the others wait only that many
    seconds for a slow episode.
    """

    def __init__(
        self,
        trainer: Any,
        slots: int,
        tool_style: Any,
        max_length: int | None,
        patience: float | None = None,
    ) -> None:
        self._trainer, self._playing, self._patience = trainer, slots, patience
        check_sampling(args := trainer.args)
        model = trainer.accelerator.unwrap_model(trainer.model)
        self._uses_trainer = _needs_trainer(trainer, model)
        model = model.get_base_model() if hasattr(model, "get_base_model") else model
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self.weights = LoadedModel(model.name_or_path or "model", tokenizer, model)
        self.native = self.weights.template.native(tool_style)
        self._max_length = min(max_length or sys.maxsize, self.weights.context)
        template = args.chat_template_kwargs
        self.settings = ModelSettings(
            provider="hf",
            model=self.weights.name,
            temperature=min(args.temperature, 2),
            max_tokens=args.max_completion_length,
            tool_style=tool_style,
            extra_body={"chat_template_kwargs": template} if template else {},
        )
        self.overflow: ContextOverflow | None = None
        """The last conversation to outgrow the limit on tokens."""
        # From torch's own generator, whose state is in each checkpoint.
        self._seeds: list[int] = torch.randint(2**62, (slots,)).tolist()
        self._waiting: list[_Request] = []
        self._changed = asyncio.Event()

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Hold one of the batch's slots. On leaving, the others stop waiting for it."""
        try:
            yield
        finally:
            self._playing -= 1
            self._changed.set()

    async def complete(self, slot: int, request: JsonObject, prompt: list[int]) -> Exchange:
        """Return the exchange for a request and its tokens. The trainer's settings apply."""
        args, began = self._trainer.args, time.perf_counter()
        if len(prompt) + args.max_completion_length > self._max_length:
            self.overflow = ContextOverflow(
                f"the conversation has {len(prompt):,} tokens and a reply may add "
                f"{args.max_completion_length:,}, and the limit is {self._max_length:,}."
            )
            raise self.overflow
        self._seeds[slot] += 1
        row = Row(
            prompt,
            args.max_completion_length,
            args.temperature,
            args.top_p,
            args.top_k or 0,
            wants_logprobs=False,
            seed=self._seeds[slot],
            min_p=args.min_p or 0.0,
        )
        self._waiting.append(_Request(slot, row, asyncio.get_running_loop().create_future()))
        self._changed.set()
        return Exchange(request, await self._waiting[-1].response, time.perf_counter() - began)

    async def run(self) -> None:
        """Answer requests until every slot has been left. An error here is no one episode's."""
        if self._uses_trainer:
            while requests := await self._due():
                self._answer_by_trainer(requests)
            return
        model, was_training = self.weights.model, self.weights.model.training
        try:
            model.eval()
            generator = Generator(self.weights)
            while requests := await self._due():
                # In a thread, so that a program's tools and clocks go on meanwhile.
                await asyncio.to_thread(_generate, generator, requests)
                for _, row, response in requests:
                    if not response.done():
                        response.set_result(generator.response(row))
        finally:
            model.train(was_training)

    async def _due(self) -> list[_Request]:
        """Wait for the next requests to answer, and return them in the slots' order."""
        while self._playing:
            self._changed.clear()
            is_late = True
            if len({each.slot for each in self._open()}) < self._playing:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), self._patience)
                    is_late = False
            if is_late and (requests := self._open()):
                self._waiting = []
                return sorted(requests, key=lambda each: each.slot)
        return []

    def _open(self) -> list[_Request]:
        return [each for each in self._waiting if not each.response.done()]

    def _answer_by_trainer(self, requests: list[_Request]) -> None:
        prompts = [each.row.prompt for each in requests]
        with refusals("TRL", (ValueError,)):  # Some sampling settings are only checked here.
            replies, logprobs, _ = self._trainer._generate_single_turn(prompts, None, {}, 1)
        for at, each in enumerate(requests):
            reply_logprobs = logprobs[at] if logprobs else None
            each.response.set_result(
                self.weights.response(prompts[at], [*replies[at]], reply_logprobs)
            )


def _needs_trainer(trainer: Any, model: Any) -> bool:
    """Return whether a setting needs the trainer's own generation, which keeps no cache."""
    args, adapter = trainer.args, getattr(model, "active_peft_config", None)
    return bool(
        trainer.use_vllm
        or args.use_transformers_continuous_batching
        or args.generation_kwargs
        or args.repetition_penalty != 1
        or (adapter and adapter.is_prompt_learning)
    )


def _generate(generator: Generator, requests: list[_Request]) -> None:
    """Sample each row that is still waited for. Raises `MemoryError` if even one does not fit."""
    left = {each.row: each.response for each in requests}

    def wanted(row: Row) -> bool:
        return row in left and not left[row].done()

    try:
        while rows := [*filter(wanted, left)]:
            for row in generator.generate(generator.batch(rows), wanted):
                del left[row]
    except Fault:
        raise MemoryError from None
