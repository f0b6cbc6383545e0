"""The neutral view of a model call: what it says, whichever API's JSON it was written in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

from rollyard.util.json import JsonObject

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "refusal", "other"]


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


class View(Protocol):
    """A model call, read only as far as it is asked for."""

    @property
    def model(self) -> str | None: ...
    @property
    def id(self) -> str | None: ...
    @property
    def settings(self) -> JsonObject:
        """All of the request but its messages."""

    @property
    def messages(self) -> list[Message]: ...
    @property
    def chat(self) -> JsonObject:
        """The request's `messages`, and its `tools` if it has any, in the chat-completions form."""

    @property
    def reply(self) -> Message | None: ...
    @property
    def stop_reason(self) -> StopReason | None: ...
    @property
    def tokens(self) -> Tokens: ...
    @property
    def token_ids(self) -> TokenIds: ...
