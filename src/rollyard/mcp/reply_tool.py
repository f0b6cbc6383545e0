"""How a plain answer is given over a protocol that knows only tools."""

from rollyard.core.policy import Decision, EnvPrompt, ToolSchema
from rollyard.core.step import Call

REPLY = ToolSchema(
    "reply",
    "Give your answer.",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)


def tools_of(briefing: EnvPrompt) -> tuple[ToolSchema, ...]:
    """Return the environment's tools, with `reply` if it takes plain answers."""
    return (*briefing.tools, REPLY) if briefing.replies else briefing.tools


def decision_for(briefing: EnvPrompt, call: Call) -> Decision:
    """Return the decision for a call. A call of `reply` becomes a plain answer."""
    text = call.arguments.get("text")
    is_reply = briefing.replies and call.tool == REPLY.name and isinstance(text, str)
    return Decision(reply=text) if is_reply else Decision((call,))
