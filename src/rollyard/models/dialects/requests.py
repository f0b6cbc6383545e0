"""What a request holds beside its messages, and what some families of models insist on."""

import re
from collections.abc import Sequence

from rollyard.core.policy import ToolSchema
from rollyard.models.settings import ModelSettings
from rollyard.util.json import JsonObject

_LATER_GPT = re.compile(r"(^|[/:])gpt-[5-9]($|[-.:])", re.I)
_O_SERIES = re.compile(r"(^|[/:])o[134]($|[-:])", re.I)
_LATER_GPT_TOKENS = 16_000
"""Its hidden reasoning counts against the limit, so a small one leaves no reply."""


def request_fields(
    settings: ModelSettings, tools: Sequence[ToolSchema] = (), *, replies: bool = False
) -> JsonObject:
    """Return all of a request but its messages and its seed."""
    fields = {
        "model": settings.model,
        "tools": [function_tool(tool) for tool in tools] or None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_tokens": settings.max_tokens,
        "logprobs": settings.logprobs or None,
        **settings.extra_body,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    return given if settings.provider == "hf" else with_family_rules(given, replies=replies)


def request_for(
    settings: ModelSettings, messages: list[JsonObject], seed: int | None = None
) -> JsonObject:
    """Return a whole request that offers no tools. A seed in the settings wins over `seed`."""
    seeded = {} if seed is None or "seed" in settings.extra_body else {"seed": seed}
    return request_fields(settings) | seeded | {"messages": messages}


def with_family_rules(request: JsonObject, *, replies: bool = False) -> JsonObject:
    """Return a copy that the model's family will accept. With `replies`, no call is forced."""
    request = dict(request)
    model = str(request.get("model"))
    if _O_SERIES.search(model) and "max_tokens" in request:
        request.setdefault("max_completion_tokens", request.pop("max_tokens"))
    if _LATER_GPT.search(model):
        limits = (request.pop("max_tokens", None), request.get("max_completion_tokens"))
        asked = [limit for limit in limits if isinstance(limit, int)]
        request["max_completion_tokens"] = max([_LATER_GPT_TOKENS, *asked])
        request.pop("temperature", None)
        request.pop("top_p", None)
        if request.get("tools"):
            request["parallel_tool_calls"] = False
            if not replies and not isinstance(request.get("tool_choice"), dict):
                request["tool_choice"] = "required"
    return request


def function_tool(tool: ToolSchema) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
