"""The model that a `GRPOTrainer` is training, as a policy whose history of tokens only grows."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rollyard.core.errors import ContextOverflow, UsageError
from rollyard.core.model import POLICY, Exchange
from rollyard.models.local.loading import LoadedModel
from rollyard.models.settings import ModelSettings
from rollyard.models.view import View
from rollyard.policies.conversation import Conversation
from rollyard.policies.language import LanguagePolicy
from rollyard.train.llm.settings import refusals
from rollyard.util.json import JsonObject


class Sampler:
    """A batcher of generation, which runs once every episode still playing waits for a reply.

    The trainer's own generation does the work, so that vLLM and each sampling setting apply.
    """

    def __init__(self, trainer: Any, count: int, tool_style: Any, max_length: int | None) -> None:
        self._trainer, self._playing, args = trainer, count, trainer.args
        if not args.max_completion_length or args.max_completion_length < 0:
            raise UsageError("max_completion_length bounds each reply. Set it to 1 or more.")
        model = trainer.accelerator.unwrap_model(trainer.model)
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self.weights = LoadedModel(model.name_or_path or "model", tokenizer, model)
        self.native = self.weights.template.native(tool_style)
        self.max_length = min(max_length or sys.maxsize, self.weights.context)
        self.reply_length: int = args.max_completion_length
        template = args.chat_template_kwargs
        self.settings = ModelSettings(
            provider="hf",
            model=self.weights.name,
            temperature=min(args.temperature, 2),
            max_tokens=self.reply_length,
            tool_style=tool_style,
            extra_body={"chat_template_kwargs": template} if template else {},
        )
        self._waiting: dict[int, tuple[list[int], asyncio.Future[JsonObject]]] = {}
        self.broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Holds an error of the trainer's, which is no one episode's."""

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Hold one of the batch's `count` slots. On leaving, the others stop waiting for it."""
        try:
            yield
        finally:
            self._playing -= 1
        self._answer_if_all_wait()

    async def complete(self, slot: int, prompt: list[int]) -> JsonObject:
        """Return the response to a prompt, once the batch has been generated."""
        response: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._waiting[slot] = prompt, response
        self._answer_if_all_wait()
        return await response

    def _answer_if_all_wait(self) -> None:
        """Generate a reply for each waiting slot, if no slot is still busy."""
        if not self._waiting or len(self._waiting) < self._playing:
            return
        # In the slots' order, so that the same seed gives the same replies.
        prompts, responses = zip(*map(self._waiting.pop, sorted(self._waiting)), strict=True)
        try:
            with refusals("TRL", (ValueError,)):  # Sampling settings are only checked here.
                replies, logprobs, _ = self._trainer._generate_single_turn([*prompts], None, {}, 1)
        except Exception as error:  # noqa: BLE001 (raised again by whoever watches `broken`)
            self.broken.set_exception(error)
            return
        for at, response in enumerate(responses):
            reply_logprobs = logprobs[at] if logprobs else None
            response.set_result(self.weights.response(prompts[at], [*replies[at]], reply_logprobs))


class Sampled(LanguagePolicy):
    """The policy of one episode. It differs from `hf:` only in never tokenizing a turn again."""

    def __init__(self, sampler: Sampler, slot: int) -> None:
        super().__init__(sampler.settings.model_copy(update={"history": sys.maxsize}))
        self._sampler, self._lane, self._native = sampler, slot, sampler.native
        self._tokens: list[int] = []
        self.overflow: ContextOverflow | None = None
        """Set once the conversation has outgrown the limit on tokens."""

    async def ask(
        self, conversation: Conversation, fields: JsonObject, seed: int, agent: str = POLICY
    ) -> Exchange:
        """Append the new messages' tokens to the history, and return the model's exchange."""
        sampler, request = self._sampler, {**fields, "messages": conversation.messages()}
        template, ends = sampler.weights.template, sampler.weights.ends
        if self._tokens:
            # A reply that was cut off lacks the end with which the sequel begins.
            prompt = self._tokens + template.sequel(request, ends)[self._tokens[-1] in ends :]
        else:
            template.check_calls(request)
            prompt = template.tokens(request)
        if len(prompt) + sampler.reply_length > sampler.max_length:
            self.overflow = ContextOverflow(
                f"the conversation has {len(prompt):,} tokens and a reply may add "
                f"{sampler.reply_length:,}, and the limit is {sampler.max_length:,}."
            )
            raise self.overflow
        began = time.perf_counter()
        response = await sampler.complete(self._lane, prompt)
        exchange = Exchange(request, response, time.perf_counter() - began)
        self._tokens = prompt + (View(exchange).token_ids.reply or [])
        return exchange
