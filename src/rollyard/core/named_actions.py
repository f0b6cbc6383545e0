"""The actions that one word can name, as an environment's tool schemas give them."""

from rollyard.core.policy import EnvPrompt
from rollyard.core.step import Call


def named_actions(briefing: EnvPrompt) -> dict[str, Call]:
    """Return a call for each action's name.

    The names are the choices of each tool that needs just one choice, or else the tools that need
    no arguments.
    """
    chosen: dict[str, Call] = {}
    for tool in briefing.tools:
        if len(required := tool.parameters.get("required", ())) == 1:
            schema = tool.parameters["properties"][required[0]]
            listed = schema.get("type") == "array"
            for choice in (schema.get("items", {}) if listed else schema).get("enum", ()):
                value = [choice] if listed else choice
                chosen.setdefault(str(choice), Call(tool.name, {required[0]: value}))
    return chosen or bare_calls(briefing)


def bare_calls(briefing: EnvPrompt) -> dict[str, Call]:
    """Return a call for each tool that needs no arguments, by its name."""
    bare = (tool for tool in briefing.tools if not tool.parameters.get("required"))
    return {tool.name: Call(tool.name) for tool in bare}
