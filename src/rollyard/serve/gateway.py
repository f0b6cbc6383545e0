"""An outside agent's model calls: passed on where the dialects match, and else translated."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace

from starlette.responses import Response

from rollyard.core.errors import ContextOverflow, Fault
from rollyard.core.model import Dialect, Exchange
from rollyard.models.dialects.common import as_object
from rollyard.models.dialects.requests import with_family_rules
from rollyard.models.encoding import BINDING_BETA, Encoder, Form
from rollyard.models.endpoints import Endpoint
from rollyard.models.errors import error_in
from rollyard.models.gateway.gateway import PASSED_HEADERS
from rollyard.models.gateway.replies import OVERFLOW, error_body
from rollyard.models.gateway.streams import events_of
from rollyard.models.gateway.translator import Translator
from rollyard.models.quirks import Quirks
from rollyard.models.view import View
from rollyard.serve.errors import ApiError
from rollyard.serve.proxy import Proxy, Record
from rollyard.serve.responses import Json
from rollyard.util.json import JsonObject


@dataclass(frozen=True)
class SessionGateway:
    """Where a session's model calls go.

    `endpoint` is the chat address, and `api` the dialect that was named for it, if any. `model`
    takes the place of the agent's own name for it, except in a chat request that is passed on.
    """

    endpoint: Endpoint
    api: Dialect | None = None
    model: str | None = None
    translator: Translator = field(default_factory=Translator)

    async def forward(
        self,
        proxy: Proxy,
        dialect: Dialect,
        body: JsonObject,
        headers: Mapping[str, str],
        recorder: Callable[[], Record],
    ) -> Response:
        """Answer a call. `recorder` is asked for what keeps it, once it is known to be sound."""
        provider = self.endpoint.provider
        spoken = provider.dialects if provider and self.endpoint.is_home else ("chat",)
        upstream = self.api or (dialect if dialect in spoken else spoken[0])
        named = {"model": self.model} if self.model and {dialect, upstream} != {"chat"} else {}
        try:
            body = (
                body if dialect == upstream == "chat" else self.translator.whole(dialect, body)
            ) | named
            asked = None if dialect == upstream else self.translator.request(dialect, body)
        except Fault as fault:
            raise ApiError(422, "invalid_request", str(fault)) from None
        to, record = self.endpoint.speaking(upstream), recorder()
        if asked is not None:
            return await self._translate(proxy, to, dialect, body, asked, record)

        def noted(exchange: Exchange, error: Exception | None) -> Awaitable[None] | None:
            self.translator.note(dialect, body, exchange.response)
            return record(exchange, error)

        passed = {name: headers[name] for name in PASSED_HEADERS if name in headers}
        return await proxy.forward(replace(to, headers={**to.headers, **passed}), body, noted)

    async def _translate(
        self,
        proxy: Proxy,
        to: Endpoint,
        dialect: Dialect,
        body: JsonObject,
        asked: JsonObject,
        record: Record,
    ) -> Response:
        encoder = Encoder(continues=True, may_be_edited=True)
        encoder.begin(with_family_rules(asked, replies=True))
        form = Form(to.dialect, to.provider.quirks if to.provider else Quirks())
        sent, _ = encoder.encode(form, frozenset({"stream"}))
        if "block_binding" in as_object(sent.get("thinking")):
            to = replace(to, headers={**to.headers, "anthropic-beta": BINDING_BETA})
        outcomes: list[tuple[Exchange, Exception | None]] = []

        def kept(exchange: Exchange, error: Exception | None) -> Awaitable[None] | None:
            outcomes.append((exchange, error))
            return record(exchange, error)

        answer = await proxy.forward(to, sent, kept)
        [(exchange, error)] = outcomes
        if error or not (view := View(exchange)).choice:
            status = 502 if answer.status_code < 400 else answer.status_code
            code = OVERFLOW if isinstance(error, ContextOverflow) else getattr(error, "cause", "")
            words = str(error or error_in(exchange.response).get("message"))
            waits = {name: value for name, value in answer.headers.items() if name == "retry-after"}
            return Json(
                error_body(dialect, status, code or "tool_use_failed", words), status, waits
            )
        response = self.translator.response(dialect, asked, view, view.completion)
        self.translator.note(dialect, body, response)
        if body.get("stream"):
            return Response(events_of(dialect, response, body), media_type="text/event-stream")
        return Json(response)
