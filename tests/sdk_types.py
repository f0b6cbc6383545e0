"""Checking a request against the types of the `openai` and `anthropic` SDKs.

pydantic would check their `Iterable` fields only lazily, and would let unknown keys pass.
"""

import types
import typing
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

REQUESTS = {
    "chat": "openai.types.chat.completion_create_params:CompletionCreateParams",
    "responses": "openai.types.responses.response_create_params:ResponseCreateParams",
    "messages": "anthropic.types.message_create_params:MessageCreateParams",
    "beta": "anthropic.types.beta.message_create_params:MessageCreateParams",
}
OTHER_SERVERS = {
    *("reasoning_content", "reasoning", "reasoning_details", "extra_content", "random_seed"),
    *("index", "top_k", "return_token_ids", "cache_control", "chat_template_kwargs"),
}
"""Fields that other servers add to chat completions, or that the SDK itself sends back."""


def mismatch(kind, body, extensions=()):
    """Return the first place where a request departs from its SDK's type, or None."""
    module, name = REQUESTS[kind].split(":")
    allowed = {*extensions, *(OTHER_SERVERS if kind == "chat" else ())}
    return _check(body, getattr(import_module(module), name), "request", allowed)


@cache
def _fields(hint):
    hints = get_type_hints(hint, include_extras=True)
    required = {name for name, each in hints.items() if "Required" in str(get_origin(each))}
    return get_type_hints(hint), required


def _check(value, hint, path, allowed):
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (object, typing.Any):
        return None
    if origin in (typing.Union, types.UnionType):
        problems = []
        for each in arguments:
            if (problem := _check(value, each, path, allowed)) is None:
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: len(problem.partition(" ")[0]))
    if is_typeddict(hint) and isinstance(value, dict):
        fields, required = _fields(hint)
        if odd := (required - value.keys()) | (value.keys() - fields.keys() - allowed):
            return f"{path} lacks or adds {sorted(odd)}"
        members = [(value[k], fields[k], f"{path}.{k}") for k in value if k in fields]
    elif origin in (dict, Mapping) and isinstance(value, dict):
        members = [(each, arguments[1], f"{path}.{key}") for key, each in value.items()]
    elif len(arguments) == 1 and origin is not typing.Literal and isinstance(value, list):
        # A long conversation's earlier messages were checked in the requests before it.
        members = [(each, arguments[0], f"{path}[]") for each in (*value[:8], *value[8:][-8:])]
    else:
        kinds = (int, float) if hint is float else hint if isinstance(hint, type) else ()
        plain = not is_typeddict(hint) and origin is None and isinstance(value, kinds)
        fits = value in arguments if origin is typing.Literal else plain
        return None if fits else f"{path} cannot be {str(value)[:60]!r}"
    return next(filter(None, (_check(*member, allowed) for member in members)), None)
