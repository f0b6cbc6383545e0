"""OpenAI's chat completions, as the neutral view and the store need them."""

from collections.abc import Callable
from typing import Any

from rollyard.core.model import Exchange
from rollyard.models.json_repair import arguments_from
from rollyard.models.view import Image, Message, StopReason, TokenIds, Tokens, ToolCall
from rollyard.util.json import JsonObject

MESSAGES = "messages"
"""The field of a request that repeats the conversation so far."""
PROMPT_IDS = "prompt_token_ids"
"""The field of a response that repeats it, as vLLM gives it. A choice has its `token_ids`."""

_STOP_REASONS: dict[object, StopReason] = {
    "stop": "end",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "content_filter": "refusal",
}


class ChatView:
    """The `View` of a chat completion. Any field may be missing, or of another type."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    @property
    def model(self) -> str | None:
        return _text(self._exchange.request.get("model"))

    @property
    def id(self) -> str | None:
        return _text(self._exchange.response.get("id"))

    @property
    def settings(self) -> JsonObject:
        return {key: value for key, value in self._exchange.request.items() if key != MESSAGES}

    @property
    def messages(self) -> list[Message]:
        return [*map(read_message, self._exchange.request[MESSAGES])]

    @property
    def chat(self) -> JsonObject:
        request = self._exchange.request
        tools = {"tools": request["tools"]} if request.get("tools") else {}
        return {"messages": request[MESSAGES], **tools}

    @property
    def reply(self) -> Message | None:
        message = self._choice().get("message")
        return read_message(message) if isinstance(message, dict) else None

    @property
    def stop_reason(self) -> StopReason | None:
        reason = _text(self._choice().get("finish_reason"))
        return _STOP_REASONS.get(reason, "other") if reason else None

    @property
    def tokens(self) -> Tokens:
        usage = _object(self._exchange.response.get("usage"))
        counts = (
            usage.get("prompt_tokens"),
            _object(usage.get("prompt_tokens_details")).get("cached_tokens"),
            usage.get("completion_tokens"),
            _object(usage.get("completion_tokens_details")).get("reasoning_tokens"),
        )
        return Tokens(*(count if isinstance(count, int) else 0 for count in counts))

    @property
    def token_ids(self) -> TokenIds:
        choice, prompt = self._choice(), self._exchange.response.get(PROMPT_IDS)
        return TokenIds(prompt, choice.get("token_ids"), choice.get("logprobs"))

    def _choice(self) -> JsonObject:
        choices = self._exchange.response.get("choices")
        return _object(choices[0]) if isinstance(choices, list) and choices else {}


def read_message(message: JsonObject) -> Message:
    """Return the neutral form of a message in the chat-completions form."""
    content, made = message.get("content") or [], message.get("tool_calls")
    parts = [*map(_part, content if isinstance(content, list) else [{"text": content}])]
    entries = made if isinstance(made, list) else ()
    functions = filter(None, (_object(_object(each).get("function")) for each in entries))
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


def swap_pictures(message: JsonObject, swap: Callable[[str], str]) -> JsonObject:
    """Return the message with each picture's address replaced by what `swap` makes of it."""

    def swapped(part: Any) -> object:
        match part:
            case {"image_url": {"url": str(url)} as image}:
                return {**part, "image_url": {**image, "url": swap(url)}}
        return part

    parts = message.get("content")
    return message | {"content": [*map(swapped, parts)]} if isinstance(parts, list) else message


def _part(part: object) -> object:
    match part:
        case {"image_url": {"url": url}}:
            return Image(str(url))
        case {"text": text}:
            return str(text)
    return part


def _object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str | None:
    return None if value is None else str(value)
