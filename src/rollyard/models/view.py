"""The neutral view of a model call: what it says, whichever API's JSON it was written in."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from rollyard.core.model import Exchange
from rollyard.models.dialects import DIALECTS
from rollyard.models.dialects.common import as_object, count, objects
from rollyard.models.json_repair import arguments_from
from rollyard.util.json import JsonObject

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "overflow", "refusal", "other"]

_STOP_REASONS: dict[object, StopReason] = {
    "stop": "end",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "context_overflow": "overflow",
    "content_filter": "refusal",
}


class Image(NamedTuple):
    """A picture in a message, as an address or a data URL."""

    url: str


class ToolCall(NamedTuple):
    """A call as the model wrote it. `arguments` is None if they are not a JSON object."""

    name: str
    arguments: JsonObject | None
    written: object
    """The arguments as they came, which is usually as text."""


@dataclass(frozen=True, slots=True)
class Message:
    """One message. A part is text, an `Image`, or the JSON of a kind that is not known here.

    `as_chat` is the whole message in the chat-completions form, which exports and templates take.
    """

    role: str
    parts: list[object]
    tool_calls: list[ToolCall]
    reasoning: str
    tool_call_id: str | None
    as_chat: JsonObject

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


class Tokens(NamedTuple):
    """A call's counts of tokens. `cached` is a part of the input, and `reasoning` of the output."""

    input: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0


class TokenIds(NamedTuple):
    """The tokens that a model read and wrote. Each is None unless its server gave it."""

    prompt: list[int] | None
    reply: list[int] | None
    logprobs: JsonObject | None
    """In the chat-completions form: `content` has an object for each token of the reply."""


class View:
    """A model call, read only as far as it is asked for.

    Any field of the call may be missing, or of another type. `completion` is the response as a
    chat completion, and `usage` and `choice` are its parts.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._dialect = exchange, DIALECTS[exchange.dialect]
        self.completion: JsonObject = self._dialect.to_completion(exchange.response)
        self.usage = as_object(self.completion.get("usage"))
        choices = self.completion.get("choices")
        self.choice = as_object(choices[0]) if isinstance(choices, list) and choices else {}

    @property
    def model(self) -> str | None:
        return _text(self._exchange.request.get("model"))

    @property
    def id(self) -> str | None:
        return _text(self.completion.get("id"))

    @property
    def settings(self) -> JsonObject:
        """All of the request but its messages."""
        request = self._exchange.request
        return {key: value for key, value in request.items() if key != self._dialect.MESSAGES}

    @property
    def messages(self) -> list[Message]:
        return [*map(read_message, self.chat["messages"])]

    @property
    def new_messages(self) -> list[Message]:
        """The request's messages since the model last spoke, less any system prompt."""
        newest = takewhile(
            lambda each: each.get("role") != "assistant", self.chat["messages"][::-1]
        )
        return [read_message(each) for each in newest if each.get("role") != "system"][::-1]

    @property
    def chat(self) -> JsonObject:
        """The request's `messages`, and its `tools` if it has any, in the chat-completions form."""
        request = self._dialect.to_chat(self._exchange.request)
        tools = {"tools": request["tools"]} if request.get("tools") else {}
        return {"messages": request["messages"], **tools}

    @property
    def reply(self) -> Message | None:
        message = self.choice.get("message")
        return read_message(message) if isinstance(message, dict) else None

    @property
    def stop_reason(self) -> StopReason | None:
        reason = _text(self.choice.get("finish_reason"))
        return _STOP_REASONS.get(reason, "other") if reason else None

    @property
    def is_metered(self) -> bool:
        """Whether its tokens are known. A call that the server refused has none."""
        written = self.usage.get("completion_tokens")
        counted = isinstance(written, int | float) and (written or self.usage.get("prompt_tokens"))
        return bool(counted) or not self.choice

    @property
    def tokens(self) -> Tokens:
        usage = self.usage
        cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
        reasoning = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
        read, written = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
        # Gemini counts its thinking in the total alone, and charges for it as output.
        unlisted = max(count(usage.get("total_tokens")) - read - written, 0) if written else 0
        return Tokens(
            read,
            count(cached or usage.get("prompt_cache_hit_tokens")),  # The second is DeepSeek's.
            written + unlisted,
            count(reasoning) or unlisted,
        )

    @property
    def token_ids(self) -> TokenIds:
        prompt = self._exchange.response.get(self._dialect.PROMPT_IDS)
        return TokenIds(prompt, self.choice.get("token_ids"), self.choice.get("logprobs"))


def read_message(message: JsonObject) -> Message:
    """Return the neutral form of a message in the chat-completions form."""
    content = message.get("content") or []
    parts = [*map(_part, content if isinstance(content, list) else [{"text": content}])]
    entries = objects(message.get("tool_calls"))
    functions = filter(None, (as_object(each.get("function")) for each in entries))
    return Message(
        role=str(message.get("role") or "assistant"),
        parts=parts,
        tool_calls=[
            ToolCall(str(f.get("name")), arguments_from(f.get("arguments")), f.get("arguments"))
            for f in functions
        ],
        reasoning=_text(message.get("reasoning") or message.get("reasoning_content")) or "",
        tool_call_id=_text(message.get("tool_call_id")),
        as_chat=message,
    )


def _part(part: object) -> object:
    match part:
        case {"image_url": {"url": url}}:
            return Image(str(url))
        case {"text": text}:
            return str(text)
    return part


def _text(value: object) -> str | None:
    return None if value is None else str(value)
