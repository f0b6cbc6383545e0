"""From a chat request to tokens, through a model's own chat template."""

import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from operator import eq
from typing import Any

from jinja2 import TemplateError

from rollyard.core.errors import Fault, UsageError
from rollyard.models.json_repair import arguments_from
from rollyard.models.tool_parser import find_calls
from rollyard.util.json import JsonObject

_PROBE = "zq_probe"
_MARK, _BREAK = secrets.token_hex(8), secrets.token_hex(8)
"""Put in messages, and never shown: one finds a place, the other parts a special token's text."""
_USER = {"role": "user", "content": "Hello."}
_SCHEMA = {"type": "object", "properties": {"word": {"type": "string", "description": ""}}}
_FUNCTION = {"name": _PROBE, "description": "A tool.", "parameters": _SCHEMA}
_TOOLS: list[JsonObject] = [{"type": "function", "function": _FUNCTION}]


class Template:
    """A model's chat template, which turns requests into tokens.

    Templates drop or reject what they do not know, so each is probed for what it can show.
    """

    def __init__(self, tokenizer: Any, name: str) -> None:
        if not tokenizer.chat_template:
            raise UsageError(f"'{name}' has no chat template. Use an instruction-tuned model.")
        self._tokenizer = tokenizer
        self._name = name
        added = tokenizer.added_tokens_decoder.values()
        special = [each.content for each in added if each.special and len(each.content) > 1]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self._knows_system = self._shows([{"role": "system", "content": _PROBE}, _USER], None)
        self.knows_tools = self._shows([_USER], _TOOLS)

    def native(self, tool_style: str) -> bool:
        """Return whether tools go to the template, and are not described in the prompt."""
        if tool_style == "native" and not self.knows_tools:
            raise UsageError(
                f"the chat template of '{self._name}' knows no tools. Pass --tool-style prompt."
            )
        if tool_style == "auto":
            return self.knows_tools and self._reads_own_call
        return tool_style == "native"

    def check_calls(self, request: JsonObject) -> None:
        """Raise unless the template's tool calls can be read back, as training on them needs."""
        if request.get("tools") and not self._reads_own_call:
            raise UsageError(
                f"the chat template of '{self._name}' drops calls, or writes them in a form that "
                "rollyard cannot read. Leave out --tool-style native."
            )

    def tokens(self, request: JsonObject) -> list[int]:
        """Return the prompt's token ids."""
        return self._encode(self._text(request))

    def reply(self, request: JsonObject, said: JsonObject, ends: Collection[int]) -> list[int]:
        """Return the tokens, end included, that a model would sample to give this reply."""
        self.check_calls(request)
        prompt, whole = self._around(request, said)
        asked, tokens = self._encode(prompt), self._encode(whole)
        shared = sum(takewhile(bool, map(eq, asked, tokens)))
        if shared < len(asked) and whole.startswith(prompt):  # A token spans the two.
            tokens = self._encode(whole[len(prompt) :])
        elif prompt.rstrip().endswith("<think>") and "</think>" not in whole:
            tokens = self._encode("</think>\n\n") + tokens[shared:]
        else:
            tokens = tokens[shared:]
        for at, token in enumerate(tokens):
            if token in ends:
                return tokens[: at + 1]
        # Some templates end a reply only with the first token of the message that follows.
        role = "tool" if said.get("tool_calls") else "user"
        messages = [*request["messages"], said, _USER | {"role": role}]
        with suppress(Fault, UsageError):
            if (end := self.sequel(request | {"messages": messages}, ends)[0]) in ends:
                return [*tokens, end]
        return [*tokens, self._tokenizer.eos_token_id]

    def sequel(self, request: JsonObject, ends: Collection[int]) -> list[int]:
        """Return the tokens from the last reply's end token up to the start of the next reply.

        Templates rewrite earlier replies, so a history that may only grow is added to with these.
        """
        messages = [*request["messages"]]
        at = max(at for at, each in enumerate(messages) if each["role"] == "assistant")
        # Some templates do not show what is said beside a call.
        plain = not messages[at].get("tool_calls")
        start, heard = at if plain else at - 1, messages[at + 1]
        messages[start] = _marked(messages[start])
        messages[at + 1] = heard | {"content": _MARK + heard["content"]}
        parts = self._text(request | {"messages": messages}).split(_MARK)
        if len(parts) == 3:
            _, seam, after = parts
            end = max((seam.rfind(self._tokenizer.decode([each])) for each in ends), default=-1)
            # A template may close a past reply with another token than the one that was sampled.
            if end >= 0 or (plain and self._special.match(seam)):
                return self._encode(seam[max(end, 0) :] + after)
        raise UsageError(
            f"the chat template of {self._name} does not close a reply with an end token, so "
            "its turns cannot be joined. Use another model or template."
        )

    def _around(self, request: JsonObject, said: JsonObject) -> tuple[str, str]:
        """Return the text after the last message, without the reply and with it.

        Earlier text may differ between the two.
        """
        *earlier, last = request["messages"]
        messages = [*earlier, _marked(last)]
        prompt = self._text(request | {"messages": messages})
        whole = self._text(request | {"messages": [*messages, said]}, asking=False)
        return prompt.rpartition(_MARK)[2], whole.rpartition(_MARK)[2]

    @cached_property
    def _reads_own_call(self) -> bool:
        """Whether a tool call that this template writes can be parsed again."""
        arguments = {"word": "yes"}
        made = {"name": _PROBE, "arguments": arguments}
        call = {"id": "c00000000", "type": "function", "function": made}
        said = {"role": "assistant", "tool_calls": [call]}
        try:
            _, whole = self._around({"messages": [_USER], "tools": _TOOLS}, said)
        except Fault:
            return False
        calls = find_calls(self._special.sub("", whole), {_PROBE: _SCHEMA}, replies=False).calls
        return [(each.tool, each.arguments) for each in calls] == [(_PROBE, arguments)]

    def _encode(self, text: str) -> list[int]:
        encode = partial(self._tokenizer.encode, add_special_tokens=False, verbose=False)
        return [token for part in text.split(_BREAK) for token in encode(part)]

    def _inert(self, value: Any) -> Any:
        """Break up text that spells a special token, so that it cannot end or forge a turn."""
        if isinstance(value, dict):
            return {self._inert(name): self._inert(each) for name, each in value.items()}
        if isinstance(value, list):
            return [*map(self._inert, value)]
        if isinstance(value, str):
            return self._special.sub(lambda found: found[0][0] + _BREAK + found[0][1:], value)
        return value

    def _text(self, request: JsonObject, *, asking: bool = True) -> str:
        messages = self._inert([_for_template(message) for message in request["messages"]])
        if not self._knows_system and messages[0]["role"] == "system" and messages[1:]:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        options = request.get("chat_template_kwargs", {}) | {"add_generation_prompt": asking}
        try:
            return self._render(messages, self._inert(request.get("tools")), **options)
        except (TemplateError, TypeError) as error:
            raise Fault(
                "template_error",
                f"the chat template of {self._name} refused the conversation: {error}. "
                "Try --tool-style prompt, and check any chat_template_kwargs.",
            ) from None

    def _shows(self, messages: list[JsonObject], tools: list[JsonObject] | None) -> bool:
        try:
            return _PROBE in self._render(messages, tools)
        except (TemplateError, TypeError):
            return False

    def _render(
        self, messages: list[JsonObject], tools: list[JsonObject] | None, **options: object
    ) -> str:
        text: str = self._tokenizer.apply_chat_template(
            messages, tools=tools, tokenize=False, **options
        )
        return text


def _marked(message: JsonObject) -> JsonObject:
    return message | {"content": (message.get("content") or "") + _MARK}


def _for_template(message: JsonObject) -> JsonObject:
    """Return the message as templates want it: text for null, and arguments as an object."""
    message = {**message, "content": message.get("content") or ""}
    if "tool_calls" in message:
        message["tool_calls"] = [
            {
                **call,
                "function": {
                    "name": call["function"]["name"],
                    "arguments": arguments_from(call["function"]["arguments"]),
                },
            }
            for call in message["tool_calls"]
        ]
    return message
