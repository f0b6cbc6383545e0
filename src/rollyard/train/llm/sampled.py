"""The model that is being trained, as a policy and as the model behind a program."""

import sys

from rollyard.core.errors import ContextOverflow
from rollyard.core.model import POLICY, Exchange
from rollyard.models.local.model import LocalModel
from rollyard.models.view import View
from rollyard.policies.conversation import Conversation
from rollyard.policies.language import LanguagePolicy
from rollyard.train.llm.sampler import Sampler
from rollyard.util.json import JsonObject


class SampledModel(LocalModel):
    """The model of one episode of a batch. It tokenizes each request whole, as `hf:` does."""

    def __init__(self, sampler: Sampler, slot: int) -> None:
        super().__init__(sampler.settings, sampler.weights)
        self._sampler, self._slot = sampler, slot

    async def complete(self, request: JsonObject) -> Exchange:
        template = self._sampler.weights.template
        template.check_calls(request)
        return await self._sampler.complete(self._slot, request, template.tokens(request))


class SampledPolicy(LanguagePolicy):
    """The policy of one seat.

    A seat that is `trained` never tokenizes a turn again: it is one sequence, which ends at the
    limit on tokens. Any other is prompted as by `hf:`, and so plays on with a shorter history.
    """

    def __init__(self, sampler: Sampler, slot: int, *, trained: bool = True) -> None:
        settings = sampler.settings.model_copy(update={"history": sys.maxsize})
        super().__init__(settings, SampledModel(sampler, slot))
        self._sampler, self._slot, self._native = sampler, slot, sampler.native
        self._trained, self._tokens = trained, list[int]()
        self._overflow: ContextOverflow | None = None

    def settings(self) -> JsonObject:
        return super().settings() | {"history": None, "training": "grpo"}

    async def ask(
        self, conversation: Conversation, fields: JsonObject, seed: int, agent: str = POLICY
    ) -> Exchange:
        request = {**fields, "messages": conversation.messages()}
        if not self._trained:
            return await self.model.complete(request)
        if self._overflow:
            raise self._overflow
        try:
            return await self._continued(request)
        except ContextOverflow as overflow:
            self._overflow = overflow
            raise

    async def _continued(self, request: JsonObject) -> Exchange:
        """Append the new messages' tokens to the history, and return the model's exchange."""
        weights = self._sampler.weights
        if self._tokens:
            # A reply that was cut off lacks the end with which the sequel begins.
            sequel = weights.template.sequel(request, weights.ends)
            prompt = self._tokens + sequel[self._tokens[-1] in weights.ends :]
            exchange = await self._sampler.complete(self._slot, request, prompt)
        else:
            exchange = await self.model.complete(request)
        asked, reply, _ = View(exchange).token_ids
        self._tokens = [*(asked or ()), *(reply or ())]
        return exchange
