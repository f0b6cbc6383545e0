"""Whether a model's reply gave a program nothing that it could use."""

from rollyard.models.dialects.common import as_object, text_in
from rollyard.models.gateway.gateway import Reply
from rollyard.models.gateway.text_tools import must_call, tools_in
from rollyard.models.json_repair import loads
from rollyard.models.view import read_message

_CUT_SHORT = ("length", "context_overflow", "content_filter", "rejected")


def is_unusable(reply: Reply, *, takes_replies: bool) -> bool:
    """Return whether a reply was cut off, empty or refused, or lacks a good call where one is due.

    A crash that follows such a reply is the model's doing, and so is scored.
    """
    if not reply.heard or (choice := reply.heard["choices"][0]).get("finish_reason") in _CUT_SHORT:
        return True
    message, tools = read_message(choice["message"]), tools_in(reply.fields)
    listed = {tool.name: tool.parameters.get("required") for tool in tools}
    required = {name: names if isinstance(names, list) else () for name, names in listed.items()}
    if message.tool_calls:
        return any(
            call.arguments is None
            or call.name not in required
            or any(name not in call.arguments for name in map(str, required[call.name]))
            or (isinstance(call.written, str) and not _is_json(call.written))
            for call in message.tool_calls
        )
    if not message.text.strip() or text_in(choice["message"].get("refusal")):
        return True
    if str(as_object(reply.fields.get("response_format")).get("type")).startswith("json"):
        return not _is_json(message.text)
    return bool(tools) and (must_call(reply.fields) or not takes_replies)


def _is_json(text: str) -> bool:
    return isinstance(loads(text), dict | list)
