"""Answering one episode's model calls, in whichever dialect they come."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from pydantic_core import to_json

from rollyard.core.model import JUDGE, POLICY, RUBRIC_JUDGE, Dialect, Exchange
from rollyard.models.calls import call_model
from rollyard.models.client import ServerModel
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.common import as_object
from rollyard.models.dialects.requests import request_fields, with_family_rules
from rollyard.models.encoding import Encoder, Verbatim
from rollyard.models.gateway import text_tools
from rollyard.models.gateway.streams import events_of
from rollyard.models.gateway.translator import Translator
from rollyard.models.ledger import LEDGER, Terms
from rollyard.models.local.model import LocalModel
from rollyard.models.relay import Relay
from rollyard.models.settings import ModelSettings
from rollyard.models.view import View
from rollyard.util.json import JsonObject

ROLE_HEADER = "X-Rollyard-Role"
BAD_ROLE = f"{ROLE_HEADER} must be up to 64 letters, digits, '_', '.' or '-', and not 'judge'."
PASSED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
_LIMITS = {"max_tokens", "max_completion_tokens"}


def is_role(name: str) -> bool:
    """Return whether a program may give its call this role."""
    return bool(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name)) and name not in (JUDGE, RUBRIC_JUDGE)


class Request(NamedTuple):
    """A program's call. `send` takes the pieces of a stream that is relayed as it comes."""

    dialect: Dialect
    body: object
    agent: str
    headers: Mapping[str, str]
    send: Callable[[bytes], Awaitable[None]]


class Reply(NamedTuple):
    """What came of a call. `body` is all that is left to send, and `heard` is it in the chat form.

    Both are empty if the server could not read what the model wrote.
    """

    exchange: Exchange
    fields: JsonObject
    """The request in the chat form, less its messages."""
    heard: JsonObject
    body: bytes


class Gateway:
    """Passes a request on where the model speaks its dialect, and else translates it."""

    def __init__(
        self,
        model: LocalModel | ServerModel,
        settings: ModelSettings,
        *,
        native: bool,
        needs_usage: bool,
    ) -> None:
        """`native` is whether the model takes function tools. `needs_usage` has a stream count."""
        self._model, self._settings = model, settings
        self._native, self._needs_usage = native, needs_usage
        self._translator = Translator()

    async def answer(self, request: Request) -> Reply:
        """Make the call. Raises `Fault` or `ContextOverflow`."""
        dialect, model = request.dialect, self._model
        body = self._translator.whole(dialect, request.body)
        fields = DIALECTS[dialect].to_chat(body | {DIALECTS[dialect].MESSAGES: []})
        terms = ledger.terms if (ledger := LEDGER.get()) else Terms()
        asked = fields | {"model": self._settings.model}
        rest = b""
        if (
            self._native
            and isinstance(model, ServerModel)
            and model.speaks(dialect, asked, terms.api)
        ):
            exchange, rest = await self._pass_on(request, body, model, terms)
            response, heard = exchange.response, View(exchange).completion
        else:
            exchange, response, heard = await self._translate(request, body)
        if not heard.get("choices"):
            return Reply(exchange, fields, {}, b"")
        self._translator.note(dialect, body, response)
        sent = (
            rest or events_of(dialect, response, body) if body.get("stream") else to_json(response)
        )
        return Reply(exchange, fields, heard, sent)

    async def _pass_on(
        self, request: Request, body: JsonObject, model: ServerModel, terms: Terms
    ) -> tuple[Exchange, bytes]:
        sent, relay = self._with_settings(request.dialect, body), None
        if body.get("stream"):
            options = as_object(body.get("stream_options"))
            needed = self._needs_usage or terms.price(POLICY) or model.list_price.is_known()
            # A chat stream has no usage unless it is asked for.
            adds = bool(request.dialect == "chat" and needed and not options.get("include_usage"))
            sent |= {"stream_options": options | {"include_usage": True}} if adds else {}
            relay = Relay(request.send, hides_usage=adds)
        headers = {
            name: request.headers[name] for name in PASSED_HEADERS if name in request.headers
        }
        encoder = Verbatim(request.dialect, headers, relay)
        exchange = await call_model(model, sent, request.agent, encoder=encoder, priced_as=POLICY)
        return exchange, (relay.rest() or b"\n" * relay.started) if relay else b""

    async def _translate(
        self, request: Request, body: JsonObject
    ) -> tuple[Exchange, JsonObject, JsonObject]:
        asked = self._with_settings("chat", self._translator.request(request.dialect, body))
        is_local = isinstance(self._model, LocalModel)
        sent = asked if self._native else text_tools.with_tools_in_prompt(asked)
        sent = text_tools.as_text(sent) if is_local else with_family_rules(sent, replies=True)
        if is_local and "max_completion_tokens" in sent:
            sent["max_tokens"] = sent.pop("max_completion_tokens")
        encoder = Encoder(continues=True, may_be_edited=True)
        exchange = await call_model(
            self._model, sent, request.agent, encoder=encoder, priced_as=POLICY
        )
        if not (view := View(exchange)).choice:
            return exchange, {}, {}
        writes_calls = is_local or not self._native
        heard = text_tools.with_calls_read(view, asked) if writes_calls else view.completion
        return exchange, self._translator.response(request.dialect, asked, view, heard), heard

    def _with_settings(self, dialect: Dialect, body: JsonObject) -> JsonObject:
        """Return a request with the model's name, and with the settings that the user gave."""
        settings, write = self._settings, DIALECTS[dialect].fields_from_chat
        fields = request_fields(settings)
        usual = {} if settings.max_tokens and dialect == "messages" else write({}, "")
        chosen = {k: v for k, v in write(fields, "").items() if usual.get(k) != v}
        removed = {name for name, value in settings.extra_body.items() if value is None}
        removed |= _LIMITS - chosen.keys() if _LIMITS & chosen.keys() else set()
        return {name: value for name, value in (body | chosen).items() if name not in removed}
