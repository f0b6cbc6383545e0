"""Writing a chat request for a server, without encoding a conversation's history anew each turn."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import pairwise, takewhile

from pydantic_core import to_json

from rollyard.core.model import Dialect
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.common import SYSTEM_ROLES, given, objects, original_in, text_in
from rollyard.models.dialects.messages import THINKING
from rollyard.models.quirks import Quirks
from rollyard.models.relay import Relay
from rollyard.util.json import JsonObject

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_CACHED = {"type": "ephemeral"}
_DROP_BLOCK = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_STREAM_ABOVE = 21_333
"""Anthropic reckons that a reply of more tokens may take over ten minutes, and wants a stream."""
_BEFORE_PICTURES = {"role": "assistant", "content": "Show me the pictures."}


@dataclass(frozen=True, slots=True)
class Form:
    """How a request is written for one server."""

    dialect: Dialect = "chat"
    quirks: Quirks = field(default_factory=Quirks)


class Encoder:
    """Encodes the requests of one conversation, each of which usually extends the last.

    Call `begin` with each request, and then `encode`, again if another form is needed. A message
    must not be changed once it has been given.
    """

    def __init__(self, *, continues: bool = False, may_be_edited: bool = False) -> None:
        """`continues` says that more requests will follow, so that caching this one pays.

        `may_be_edited` says that the first request may already have changed an earlier one.
        """
        self.form = Form()
        """That of the last `encode`."""
        self._continues, self._may_be_edited = continues, may_be_edited
        self._fields: JsonObject = {}
        self._messages: list[JsonObject] = []
        self._hash = blake2b(digest_size=16)
        self._first_digest = ""
        self._edited = False
        """Whether a request has ever changed the messages of the one before."""
        self._forget()

    def begin(self, request: JsonObject) -> str:
        """Take the next request, and return a digest of all of it."""
        self._fields = dict(request)
        known, messages = len(self._messages), self._fields.pop("messages")
        self._messages += messages[known:]
        # Equal objects are mostly the same ones, so this compares little but addresses.
        if self._messages != messages:
            known, self._hash, self._edited = 0, blake2b(digest_size=16), True
            self._messages = [*messages]
            self._forget()
        for message in messages[known:]:
            self._hash.update(to_json(message))
        whole = self._hash.copy()
        whole.update(to_json(self._fields))
        self._first_digest = self._first_digest or whole.hexdigest()
        return whole.hexdigest()

    def encode(self, form: Form, removed: frozenset[str] = frozenset()) -> tuple[JsonObject, bytes]:
        """Return the request as it is sent, and its JSON. `removed` fields are left out too."""
        added = self._messages[self._done :]
        # A dialect may merge neighbours, but never across the start of the assistant's turn.
        if form != self.form or (self._done and added and added[0].get("role") != "assistant"):
            self._forget()
            self.form, added = form, self._messages
        if added:
            self._add(added)
        fields = DIALECTS[form.dialect].fields_from_chat(self._fields, self._system)
        fields = fields | self._added_fields(fields)
        if form.quirks.random_seed and "seed" in fields and form.dialect == "chat":
            fields.setdefault("random_seed", fields.pop("seed"))
        for name in form.quirks.dropped | removed:
            fields.pop(name, None)
        name = DIALECTS[form.dialect].MESSAGES
        head = to_json(fields | {name: []})
        return fields | {name: self._items.copy()}, b"".join((head[:-2], self._encoded, b"]}"))

    def _forget(self) -> None:
        self._done = 0
        """How many of the messages have been encoded."""
        self._system = ""
        self._items: list[JsonObject] = []
        self._encoded = bytearray()
        self._has_thinking = False

    def _add(self, messages: list[JsonObject]) -> None:
        dialect, quirks = self.form.dialect, self.form.quirks
        if dialect == "chat":
            messages = _for_chat(messages, quirks)
        elif not self._done:
            system = [*takewhile(lambda each: each.get("role") in SYSTEM_ROLES, messages[:-1])]
            self._system = "\n\n".join(text_in(each.get("content")) for each in system)
            messages = messages[len(system) :]
        items = DIALECTS[dialect].messages_from_chat(messages)
        for item in items if dialect == "messages" else ():
            plain = [block for block in item["content"] if block.get("type") not in THINKING]
            if (self._edited or self._may_be_edited) and quirks.no_edited_thinking:
                item["content"] = plain
            self._has_thinking |= len(plain) < len(item["content"])
        self._encoded += b"," * bool(self._items) + to_json(items)[1:-1]
        self._items += items
        self._done = len(self._messages)

    def _added_fields(self, fields: JsonObject) -> JsonObject:
        """Return the fields for caching, streaming and signed thinking. The user's own win."""
        if self.form.dialect == "responses" and self._continues:
            return {"prompt_cache_key": fields.get("prompt_cache_key", self._first_digest)}
        if self.form.dialect != "messages":
            return {}
        added: JsonObject = {"max_tokens": self.form.quirks.max_tokens or fields["max_tokens"]}
        if isinstance(limit := fields["max_tokens"], int) and limit > _STREAM_ABOVE:
            added["stream"] = True
        if (self._edited or self._may_be_edited) and self._has_thinking:
            # The blocks go back as they came, and the server leaves out those that no longer fit.
            added["thinking"] = _DROP_BLOCK | (fields.get("thinking") or {"type": "adaptive"})
        caches = "cache_control" not in (*fields, *self.form.quirks.dropped)
        if caches and self._continues and not self._edited:
            added["cache_control"] = _CACHED
        elif caches and self._continues and self._system:
            # A window's turns are never read from the cache again, and writing them costs more.
            added["system"] = [{"type": "text", "text": self._system, "cache_control": _CACHED}]
        return added


class Verbatim(Encoder):
    """Encodes a request that is in its server's dialect already, and is sent as it is."""

    def __init__(self, dialect: Dialect, headers: Mapping[str, str], relay: Relay | None) -> None:
        """`headers` go with it, and `relay` takes its stream as that comes."""
        self.form, self.headers, self.relay = Form(dialect), headers, relay

    def begin(self, request: JsonObject) -> str:
        self._request, self._payload = request, to_json(request)
        # The gateway adds those options by the run's prices, which may change when it resumes.
        plain = given(request | {"stream_options": None}) if request.get("stream") else None
        return blake2b(to_json(plain) if plain else self._payload, digest_size=16).hexdigest()

    def encode(self, form: Form, removed: frozenset[str] = frozenset()) -> tuple[JsonObject, bytes]:
        return self._request, self._payload


def _for_chat(messages: list[JsonObject], quirks: Quirks) -> list[JsonObject]:
    """Return the messages as a chat server with these quirks takes them."""
    if quirks.no_user_after_tool:
        spaced = messages[:1]
        for before, message in pairwise(messages):
            clash = (before.get("role"), message.get("role")) == ("tool", "user")
            spaced += [_BEFORE_PICTURES, message] if clash else [message]
        messages = spaced
    return [_with_thinking(m, quirks) if m.get("role") == "assistant" else m for m in messages]


def _with_thinking(message: JsonObject, quirks: Quirks) -> JsonObject:
    [original] = original_in(message, "chat") or [{}]
    if any(part.get("type") == "thinking" for part in objects(original.get("content"))):
        message = message | {"content": original["content"]}  # Mistral signs these parts.
    if quirks.reasoning_everywhere:
        message = {"reasoning_content": original.get("reasoning_content") or ""} | message
    return message
