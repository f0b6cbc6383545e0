"""The language-model policy: a conversation for each episode, and one model for them all."""

import logging
from collections.abc import Sequence
from hashlib import blake2b

from rollyard.core.errors import ContextOverflow, FatalFault, UsageError
from rollyard.core.model import POLICY, Exchange
from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.step import Step
from rollyard.models.calls import call_model, check_price
from rollyard.models.client import ServerModel
from rollyard.models.dialects.requests import request_fields, takes_temperature
from rollyard.models.ledger import LEDGER
from rollyard.models.local.model import LocalModel
from rollyard.models.open import open_model, recorded_settings
from rollyard.models.replies import read_reply
from rollyard.models.settings import ModelSettings
from rollyard.models.view import View
from rollyard.policies.conversation import Conversation
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)


class LanguagePolicy(Policy):
    """A policy that asks a language model for each turn's calls."""

    def __init__(
        self, settings: ModelSettings, model: LocalModel | ServerModel | None = None
    ) -> None:
        self.name = f"{settings.provider}:{settings.model}" if settings.provider else settings.model
        self.role = POLICY
        """Whose price it has, in a seat that has none of its own."""
        self.model_settings = settings
        self.model = model or open_model(settings)
        local = settings.provider == "hf"
        self.takes_pictures = not local and settings.pictures != "off"
        self._native: bool | None = None if local else settings.tool_style != "prompt"
        self._shown = recorded_settings(settings, self.model)

    @property
    def native(self) -> bool:
        """Whether tools go to the model as function tools, and are not described in its prompt."""
        if self._native is None:
            raise RuntimeError("an hf: policy must be opened before its first episode")
        return self._native

    def settings(self) -> JsonObject:
        return dict(self._shown)

    def greedy(self) -> "LanguagePolicy | None":
        if self.model_settings.temperature == 0 or not takes_temperature(self.model_settings):
            return None
        settings = self.model_settings.model_copy(update={"temperature": 0.0})
        return LanguagePolicy(settings, open_model(settings, optional=["temperature"]))

    async def open(self) -> None:
        settings = self.model_settings
        check_price(self.model, self.role)
        if isinstance(self.model, LocalModel):
            template = await self.model.open()
            try:
                self._native = template.native(settings.tool_style)
            except UsageError:
                await self.model.close()
                raise
            return
        self.model.check_api(ledger.terms.api if (ledger := LEDGER.get()) else None)
        if settings.provider == "ollama" and settings.temperature is None:
            log.warning(
                "Ollama samples at temperature 1, not the model's own, unless one is given."
            )

    async def close(self) -> None:
        await self.model.close()

    def start(self, seat: Seat) -> Player:
        briefing = seat.briefing
        conversation = Conversation(
            briefing,
            native=self.native,
            pictures=self.takes_pictures,
            history=self.model_settings.history,
        )
        for steps, decision in seat.past:
            conversation.add_observations(steps)
            conversation.add_reply(decision)
        tools = briefing.tools if self._native else ()
        fields = request_fields(self.model_settings, tools, replies=briefing.replies)
        return _LanguagePlayer(self, seat, conversation, fields)

    async def ask(
        self, conversation: Conversation, fields: JsonObject, seed: int, agent: str = POLICY
    ) -> Exchange:
        """Send the conversation to the model. If it rejects pictures, retry without them."""
        if "seed" not in self.model_settings.extra_body:
            fields = {**fields, "seed": seed}
        try:
            return await self._send(conversation, fields, agent)
        except FatalFault as fault:
            optional = fault.cause == "pictures_refused" and self.model_settings.pictures == "auto"
            if not (optional and conversation.drop_pictures()):
                raise
        if self.takes_pictures:
            self.takes_pictures = False
            log.warning("%s takes no pictures, so it plays on the text alone.", self.name)
        return await self._send(conversation, fields, agent)

    async def _send(self, conversation: Conversation, fields: JsonObject, agent: str) -> Exchange:
        request = {**fields, "messages": conversation.messages()}
        return await call_model(
            self.model, request, agent, "player", conversation.encoder, self.role
        )


class _LanguagePlayer:
    """One episode's conversation with the model."""

    def __init__(
        self, policy: LanguagePolicy, seat: Seat, conversation: Conversation, fields: JsonObject
    ) -> None:
        self._policy = policy
        self._seat = seat
        self._conversation = conversation
        self._fields = fields
        self._schemas = {tool.name: tool.parameters for tool in seat.briefing.tools}
        self._turn = 0

    async def act(self, steps: Sequence[Step]) -> Decision:
        self._conversation.add_observations(steps)
        seed = turn_seed(self._seat.seed, self._turn)
        self._turn += 1
        while True:
            try:
                view = await self._ask(seed)
                break
            except ContextOverflow:
                # Another agent may have filled this one's context, and must not win by it.
                if self._seat.agent == POLICY or not self._conversation.shorten():
                    raise
        reply = read_reply(view, self._schemas, replies=self._seat.briefing.replies)
        return self._conversation.add_reply(reply)

    async def _ask(self, seed: int) -> View:
        exchange = await self._policy.ask(self._conversation, self._fields, seed, self._seat.agent)
        self._seat.record(exchange)
        if (view := View(exchange)).stop_reason == "overflow":
            raise ContextOverflow("the reply ran into the end of the model's context.")
        return view


def turn_seed(seed: int, turn: int) -> int:
    """Return the sampling seed of one turn.

    It is hashed, so that episodes share no run of seeds, and below 2**31, as some servers ask.
    """
    return int.from_bytes(blake2b(f"{seed}:{turn}".encode(), digest_size=4).digest()) >> 1
