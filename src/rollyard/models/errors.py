"""What a server's complaint means, and what to do about it.

Statuses alone mislead: llama.cpp sends 500 for an overflow and for tools that are switched off,
and OpenAI sends 429 for a spent quota. So the words are read first.
"""

import re

from rollyard.core.errors import ContextOverflow, FatalFault, Fault
from rollyard.models.endpoints import Endpoint
from rollyard.models.json_repair import loads
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redact


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.I)


_OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size",
    r"maximum (context|model|prompt) length",
    r"(exceed\w*|longer than|greater than|overflows?) .{0,50}context[ _](length|size|window|limit)",
    r"context[ _](length|size|window) (is only|.{0,20}exceeded)",
    r"reduce the length of the messages",
    r"(prompt|input).{0,30} is too long",
    r"input token count.{0,30} exceeds|prompt has \d+ tokens, but",
    r"`inputs` (tokens \+|must have less)",
    r"input tokens exceed the configured limit|exceeds the maximum allowed input length",
)
_NO_TOOLS = _any_of(
    r"enable-auto-tool-choice|tool-call-parser|--jinja",
    r"(not support|unsupported param\w*:?) ['\"`]?(tool|function)",
    r"(tools|tool[ _](use|call\w*|choice)|function calling)['\"`]? (is |are )?(not |un)supported",
    r"no endpoints found that support tool",
    r"(unrecognized|unexpected|unknown|extra).{0,60}['\"` ]tools\b",
)
_NO_TOOLS_WHILE_REASONING = _any_of(r"tools with reasoning_effort are not supported")
_NO_PICTURES = _any_of(
    r"not a multi-?modal model|multi-?modal .{0,30}not (support|enabled)",
    r"not support (image|vision|multi-?modal)|support image input",
    r"(image|vision).{0,30}(not|only) supported",
    r"unknown variant .image_url|content.? must be a string",
    r"only supports text",
)
_NO_MODEL = _any_of(
    r"model_not_found|model_decommissioned|server is pinned to",
    r"\bmodel\b.{0,200}(not found|does not exist)",
    r"(unknown|invalid|no such|not a valid) model|not_found_error model:",
)
_NO_QUOTA = _any_of(
    r"insufficient_quota|billing_hard_limit|credit balance|blocked_api_access",
    r"billing_error|reached your .{0,40}usage limits?|spend(ing)? limit",
)
_BAD_KEY = _any_of(r"invalid_api_key|(incorrect|invalid) api key|api key not valid")
_BAD_SETTING = _any_of(
    r"unsupported[_ ](param|value)|unrecognized request argument|unknown (param|name|field)",
    r"unexpected fields|extra inputs are not permitted|property .{0,60} is unsupported",
    r"not supported with this model|max_tokens is too large|max_\w*tokens.? must be",
    r"deprecated for this model|maximum allowed number of output tokens",
)
_BAD_CALL = _any_of(
    r"tool_use_failed|output_parse_failed|error parsing tool call",
    r"xml syntax error|failed to parse (input at pos|tool call)",
)
_STATUSES = {
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
}
"""What an error stands for when it comes in a 200, as in a stream. Any other is a 500."""

_REPLIES = {"chat": "a chat completion", "responses": "a response", "messages": "a message"}

PASSING = frozenset(
    {"rate_limited", "server_error", "bad_response", "request_timeout", "connection_lost"}
)
"""The causes that are worth another attempt."""


def is_bad_call(body: object) -> bool:
    """Return whether the server failed only because it could not read what the model wrote."""
    error = error_in(body)
    return bool(_BAD_CALL.search(f"{error.get('code')} {str(error.get('message'))[:100]}"))


def error_in(body: object) -> JsonObject:
    """Return the error in OpenAI's shape, wherever this server puts it."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {}
    error = body.get("error") or body.get("detail") or body
    if not isinstance(error, dict):
        return {"message": body.get("message") or error}
    match error:
        case {"metadata": {"raw": raw}} if raw:  # OpenRouter's, with its provider's error inside.
            inner = error_in(loads(raw) if isinstance(raw, str) else raw) or {"message": raw}
            return error | inner | {"status": error.get("code")}
    return error


def status_of(status: int, body: object) -> int:
    """Return a failure's real status. A server that has sent its 200 puts it in the body."""
    if status != 200 or not (isinstance(body, dict) and body.get("error")):
        return status
    error = error_in(body)
    for sign in (error.get("status"), error.get("code"), error.get("type")):
        if (isinstance(sign, int) and 400 <= sign < 600) or str(sign) in _STATUSES:
            return sign if isinstance(sign, int) else _STATUSES[str(sign)]
    return 500


def quote(words: str, endpoint: Endpoint) -> str:
    """Return a server's words as one short line, with no key and no terminal control in it."""
    printable = "".join(each if each.isprintable() else " " for each in words[:4000])
    line = " ".join(redact(printable, endpoint.secrets).split())
    return (f"{line[:500]}…" if len(line) > 500 else line).rstrip(".") or "(no message)"


def diagnose(status: int, body: object, text: str, endpoint: Endpoint) -> Fault | ContextOverflow:
    """Return the error that a failed response stands for. `body` is `text` parsed, if it parses."""
    error = error_in(body)
    words = str(error.get("message") or text)
    said = f"{endpoint.shown} answered {status}: {quote(words, endpoint)}."
    if (status := status_of(status, body)) == 200:
        return Fault("bad_response", f"{said} That is not {_REPLIES[endpoint.dialect]}.")
    signs = f"{error.get('code')} {error.get('type')} {words[:2000]}"

    if 300 <= status < 400:
        remedy = "A redirect could carry the key elsewhere, so give the final address instead."
        return FatalFault("redirected", f"{said} {remedy}")
    if status == 402 or _NO_QUOTA.search(signs):
        return FatalFault("quota_spent", f"{said} Add credit to the account, then resume the run.")
    if status == 401 or (status < 429 and _BAD_KEY.search(signs)):
        return FatalFault("bad_key", f"{said} Set {endpoint.key_source} to a key that it accepts.")
    if status not in (408, 429, 502, 503, 504, 529) and (
        meaning := _from_words(signs, said, status)
    ):
        return meaning
    if status == 403:
        remedy = f"Check that the key in {endpoint.key_source} may use this model."
        return FatalFault("forbidden", f"{said} {remedy}")
    if status in (404, 405, 501):
        also = "" if endpoint.dialect == "chat" else " If it speaks only chat, pass --api chat."
        return FatalFault("wrong_url", f"{said} Check the address and the model's name.{also}")
    if status == 413 or (status == 429 and "request too large" in words.lower()):
        remedy = "Send less with --history or --max-tokens, or raise the limit."
        return Fault("request_too_large", f"{said} {remedy}")
    if status in (429, 498):  # The second is Groq's, when its flex tier is full.
        return Fault("rate_limited", said)
    if status in (408, 409) or status >= 500:
        return Fault("server_error", said)
    return Fault("bad_request", said)


def _from_words(signs: str, said: str, status: int) -> Fault | ContextOverflow | None:
    """Return the error that a message's wording shows, or None if it shows none."""
    if _OVERFLOW.search(signs):
        return ContextOverflow(said)
    if _NO_TOOLS_WHILE_REASONING.search(signs):
        remedy = (
            "Pass --api responses. On a server without that, pass --tool-style prompt, or, if the "
            """model allows it, --extra-body '{"reasoning_effort": "none"}'."""
        )
        return FatalFault("tools_refused", f"{said} {remedy}")
    if _NO_TOOLS.search(signs):
        remedy = "Enable tool calls on the server, or pass --tool-style prompt."
        return FatalFault("tools_refused", f"{said} {remedy}")
    if _NO_PICTURES.search(signs):
        remedy = "Use a model that takes pictures, or pass --pictures off."
        return FatalFault("pictures_refused", f"{said} {remedy}")
    if status < 500 and _NO_MODEL.search(signs):
        return FatalFault("unknown_model", f"{said} Check the model's name.")
    if status < 500 and _BAD_SETTING.search(signs):
        remedy = "Change that setting, or remove a field as in --extra-body '{\"seed\": null}'."
        return FatalFault("bad_setting", f"{said} {remedy}")
    return None
