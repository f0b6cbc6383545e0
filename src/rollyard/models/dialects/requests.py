"""What a request holds beside its messages, and what some families of models insist on."""

import re
from collections.abc import Sequence

from rollyard.core.policy import ToolSchema
from rollyard.models.settings import ModelSettings
from rollyard.util.json import JsonObject

_LATER_GPT = re.compile(r"(^|[/:])gpt-[5-9]($|[-.:])", re.I)
_O_SERIES = re.compile(r"(^|[/:])o[134]($|[-:])", re.I)
_REASONS_WITH_TOOLS = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])($|[-.:])", re.I)
"""These reason by default, and chat completions then refuse their function tools."""
_RESPONSES_ONLY = re.compile(
    r"-(pro|codex|deep-research|cyber|daybreak|rosalind)($|-)|^computer-use"
)
_NO_TEMPERATURE = re.compile(r"claude-(opus-4[-.][7-9]($|\D)|[a-z]+-[5-9]($|\D))", re.I)
_LATER_GPT_TOKENS = 16_000
"""Its hidden reasoning counts against the limit, so a small one leaves no reply."""


def request_fields(
    settings: ModelSettings, tools: Sequence[ToolSchema] = (), *, replies: bool = False
) -> JsonObject:
    """Return all of a request but its messages and its seed."""
    routed_to_claude = settings.provider == "openrouter" and settings.model.startswith("anthropic/")
    fields = {
        "model": settings.model,
        "tools": [function_tool(tool) for tool in tools] or None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_tokens": settings.max_tokens,
        "logprobs": settings.logprobs or None,
        # OpenRouter passes this on to Anthropic, which caches only when it is asked to.
        "cache_control": {"type": "ephemeral"} if routed_to_claude and tools else None,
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


def needs_responses(request: JsonObject) -> bool:
    """Return whether OpenAI would refuse this request on chat completions, and not on Responses."""
    model, reasons = str(request.get("model")), request.get("reasoning_effort") != "none"
    refuses_tools = reasons and request.get("tools") and _REASONS_WITH_TOOLS.match(model)
    return bool(refuses_tools or _RESPONSES_ONLY.search(model))


def takes_temperature(settings: ModelSettings) -> bool:
    """Return False for the models that are known to refuse any temperature."""
    return not _NO_TEMPERATURE.search(settings.model)


def function_tool(tool: ToolSchema) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
