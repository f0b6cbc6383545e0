"""A model behind a server: which dialect it is asked in, and what is done when that fails."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from itertools import count
from typing import cast

from aiohttp.abc import AbstractResolver

from rollyard.core.errors import ContextOverflow, FatalFault, Fault, UsageError
from rollyard.core.model import Dialect, Exchange
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.common import as_object
from rollyard.models.dialects.requests import needs_responses, takes_temperature
from rollyard.models.encoding import BINDING_BETA, Encoder, Form, Verbatim
from rollyard.models.endpoints import Endpoint, dialect_in
from rollyard.models.errors import PASSING, diagnose, error_in, is_bad_call, status_of
from rollyard.models.ledger import EPISODE, Waits
from rollyard.models.limiter import Limiter, Permit, limiter_for
from rollyard.models.prices import ListPrice
from rollyard.models.providers import PROVIDERS
from rollyard.models.quirks import Quirks
from rollyard.models.retries import Retries, retry_after
from rollyard.models.settings import ModelSettings
from rollyard.models.transport import Answer, Transport
from rollyard.util.json import JsonObject

_ADDED = (
    *("seed", "random_seed", "parallel_tool_calls", "tool_choice"),
    *("cache_control", "prompt_cache_key", "include", "store", "stream"),
)
"""The fields that rollyard may add to a request, and can do without."""
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}
_NAMES_THE_LIMIT = re.compile(r"max_\w*tokens|(output|completion) tokens|in the completion")
_FEWEST_TOKENS = 250
_SAME_REJECTIONS = 3
"""A server that has completed nothing, and refuses this often in the same words, always will."""
_BUSY = ("rate_limited", "server_error", "connection_lost", "unreachable")
"""The causes that may be a sign of too many requests, or of an outage."""


class ServerModel:
    """A `Model` on a server. All the episodes of a run share its connections."""

    def __init__(
        self,
        settings: ModelSettings,
        endpoint: Endpoint,
        *,
        optional: Collection[str] = (),
        resolver: AbstractResolver | None = None,
    ) -> None:
        """`optional` names the settings that are rollyard's choice, and so may be dropped."""
        self.endpoint = endpoint
        self.list_price = ListPrice(settings.model, endpoint)
        self._settings = settings
        self._api = settings.api or dialect_in(settings.inference_url)
        self._optional = {*_ADDED, *optional} - settings.extra_body.keys()
        self._removed = frozenset(k for k, value in settings.extra_body.items() if value is None)
        self._quirks = endpoint.provider.quirks if endpoint.provider else Quirks()
        known = self._quirks.dropped | (set() if takes_temperature(settings) else {"temperature"})
        self._quirks = replace(self._quirks, dropped=known & self._optional)
        self._transports = {
            name: Transport(endpoint.speaking(name), settings.request_timeout, resolver)
            for name in cast(Collection[Dialect], DIALECTS)
        }
        self._limiter: Limiter | None = None
        self._has_completed = False
        self._rejections: Counter[str] = Counter()
        self.check_api(None)

    def check_api(self, api: Dialect | None) -> None:
        """Raise `UsageError` if it cannot do as its settings say in a run with that `api`."""
        if self._settings.logprobs and self.dialect({}, api) == "messages":
            raise UsageError("the Messages API has no log probabilities. Leave out --logprobs.")

    @property
    def dropped(self) -> frozenset[str]:
        """The fields that it leaves out of its requests, as the server refuses them."""
        return self._quirks.dropped

    def drop(self, names: Collection[str]) -> None:
        """Leave out these fields from now on, unless the user has asked for them."""
        self._quirks |= Quirks(frozenset(self._optional.intersection(names)))

    async def open(self) -> None:
        """Do nothing, as the first request connects."""

    async def close(self) -> None:
        self._limiter = None
        for transport in self._transports.values():
            await transport.close()

    def dialect(
        self, request: JsonObject, api: Dialect | None = None, quirks: Quirks | None = None
    ) -> Dialect:
        """Return the dialect for a chat request. `api` is the run's default."""
        provider, is_home = self.endpoint.provider, self.endpoint.is_home
        if self._api:
            return self._api
        if api and not (provider and is_home and api not in provider.dialects):
            return api
        if is_home and provider == PROVIDERS["openai"]:
            learned = (quirks or self._quirks).needs_responses
            return "responses" if learned or needs_responses(request) else "chat"
        return provider.dialects[0] if provider and self._settings.provider else "chat"

    def speaks(self, dialect: Dialect, request: JsonObject, api: Dialect | None) -> bool:
        """Return whether a program's request may go on in the dialect that it came in."""
        provider = self.endpoint.provider if self.endpoint.is_home else None
        if provider and not (self._api or api) and dialect != "chat":
            return dialect in provider.dialects
        return dialect == self.dialect(request, api)

    def as_sent(self, encoder: Encoder, form: Form) -> JsonObject:
        """Return the encoder's request as it goes to the server in that form."""
        return encoder.encode(form, self._removed)[0]

    async def complete(
        self,
        request: JsonObject,
        encoder: Encoder | None = None,
        api: Dialect | None = None,
        check: Callable[[], Awaitable[None]] | None = None,
    ) -> Exchange:
        """Answer a chat request, which the `encoder` has begun. The exchange is in its dialect.

        `check` is awaited just before each attempt is sent, and may stop it by raising.
        """
        if encoder is None:
            (encoder := Encoder()).begin(request)
        limiter = self._limiter = self._limiter or limiter_for(self.endpoint.base)
        retries, tried = Retries(limiter, self._settings.retries), None
        verbatim = encoder if isinstance(encoder, Verbatim) else None
        waits = episode.waits if (episode := EPISODE.get()) else Waits()
        for attempt in count(1):
            with waits:
                permit = await limiter.acquire(patient=self._settings.retries is None)
            try:
                if check:
                    await check()
                quirks = self._quirks | tried if tried else self._quirks
                form = (
                    verbatim.form if verbatim else Form(self.dialect(request, api, quirks), quirks)
                )
                sent, payload = encoder.encode(form, self._removed)
                started = time.perf_counter()
                outcome = await self._post(form.dialect, sent, payload, verbatim)
            except BaseException:
                limiter.release()
                raise
            answer = outcome if isinstance(outcome, Answer) else None
            limiter.has_answered |= self._transports[form.dialect].has_answered
            if answer and (response := self._response(answer, form.dialect)):
                limiter.release(completed=True)
                # Kept only now, as a refusal may name a field that is not its cause.
                if tried:
                    self._quirks |= replace(tried, max_tokens=0)
                latency = time.perf_counter() - started
                return Exchange(sent, response, latency, attempt, dialect=form.dialect)
            error = self._error(outcome, form.dialect)
            _release(limiter, permit, error, answer.headers if answer else {})
            if verbatim and verbatim.relay and verbatim.relay.started:
                # The program has a part of this reply, so only it can ask again.
                raise Fault("stream_broke", str(error))
            if (
                answer
                and not verbatim
                and (learned := self._learn(answer, error, form, request, sent)) != quirks
            ):
                # Chat stays as it is where it was asked for, or stands in for OpenAI's.
                moved = self.dialect(request, api, learned) != form.dialect
                if moved or learned.needs_responses == quirks.needs_responses:
                    tried = learned
                    continue
            fault = self._passing(error, answer)
            status = status_of(answer.status, answer.parsed) if answer else None
            waits.add(time.perf_counter() - started)
            with waits:
                await asyncio.sleep(retries.delay(fault, status, answer.headers if answer else {}))
        raise AssertionError("unreachable")

    async def _post(
        self, dialect: Dialect, sent: JsonObject, payload: bytes, verbatim: Verbatim | None
    ) -> Answer | Fault:
        transport = self._transports[dialect]
        headers, relay = (dict(verbatim.headers), verbatim.relay) if verbatim else ({}, None)
        if not verbatim and "block_binding" in as_object(sent.get("thinking")):
            headers["anthropic-beta"] = BINDING_BETA
        if "anthropic-beta" in headers and (
            own := transport.endpoint.headers.get("anthropic-beta")
        ):
            headers["anthropic-beta"] = f"{own},{headers['anthropic-beta']}"
        try:
            streams = bool(sent.get("stream"))
            return await transport.post(payload, headers or None, streams=streams, relay=relay)
        except Fault as fault:
            return fault

    def _response(self, answer: Answer, dialect: Dialect) -> JsonObject | None:
        """Return the model's reply, or the server's word that it could not read one; or None."""
        if answer.status == 200 and DIALECTS[dialect].is_reply(answer.parsed):
            self._has_completed = True
        elif not is_bad_call(answer.parsed):
            return None
        return as_object(answer.parsed) or None

    def _error(self, outcome: Answer | Fault, dialect: Dialect) -> Fault | ContextOverflow:
        if isinstance(outcome, Fault):
            return outcome
        text = outcome.body[:4000].decode(errors="replace")
        return diagnose(outcome.status, outcome.parsed, text, self._transports[dialect].endpoint)

    def _learn(
        self, answer: Answer, error: Exception, form: Form, asked: JsonObject, sent: JsonObject
    ) -> Quirks:
        """Return the quirks with which a refused request may pass."""
        refused = status_of(answer.status, answer.parsed) in (400, 404, 422)
        if not refused:
            return form.quirks
        said = error_in(answer.parsed)
        words = f"{said.get('message') or answer.body[:4000]!s} `{said.get('param')}`"
        ours = form.dialect == "messages" and not (asked.keys() & _TOKEN_LIMITS)
        if ours and _NAMES_THE_LIMIT.search(words) and sent["max_tokens"] > _FEWEST_TOKENS:
            # Some servers count it against the context, where chat would have sent no limit.
            return replace(form.quirks, max_tokens=sent["max_tokens"] // 4)
        if isinstance(error, ContextOverflow):
            return form.quirks
        return form.quirks.after(words[:4000], form.dialect, self._optional & sent.keys())

    def _passing(self, error: Fault | ContextOverflow, answer: Answer | None) -> Fault:
        """Return a fault that is worth another attempt, and raise any other."""
        if isinstance(error, ContextOverflow):
            raise error
        advice = answer.headers.get("X-Should-Retry") if answer else None
        if advice == "true" and not isinstance(error, FatalFault):
            return error
        if error.cause == "forbidden" and self._has_completed:
            # The key works, so a filter has objected to this one conversation.
            raise Fault(error.cause, error.message)
        if error.cause == "bad_request" and not self._has_completed:
            self._rejections[error.message] += 1
            if self._rejections[error.message] >= _SAME_REJECTIONS:
                raise FatalFault(error.cause, f"{error} Check the model's settings.")
        if advice == "false" or error.cause not in (*PASSING, "unreachable"):
            raise error
        return error


def _release(
    limiter: Limiter, permit: Permit, error: Exception, headers: Mapping[str, str]
) -> None:
    if isinstance(error, Fault) and error.cause in _BUSY:
        limiter.refused(permit, error.cause, retry_after(headers, time.time()))
    else:
        limiter.release()
