"""A stored episode as chat conversations, in the shape that fine-tuning takes."""

from collections.abc import Iterator

from rollyard.core.model import Exchange
from rollyard.core.record import Episode
from rollyard.core.step import Step
from rollyard.models.dialects.requests import function_tool
from rollyard.models.json_repair import arguments_from
from rollyard.policies.conversation import Conversation
from rollyard.util.json import JsonObject


def conversations(episode: Episode, agent: str = "policy") -> Iterator[JsonObject]:
    """What a model was sent and said; or, if no model played, what one would have been.

    There is one conversation while each request goes on from the last reply as it was said.
    """
    exchanges = [each for each in episode.exchanges if each.role == agent and not each.error]
    if not exchanges and agent == "policy":
        yield from _told(episode)
    for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=False):
        sent = exchange.request["messages"]
        later = following.request["messages"] if following else []
        said, echoed = message_of(exchange), later[len(sent) : len(sent) + 1]
        if said and not (later[: len(sent)] == sent and [*map(_gist, echoed)] == [_gist(said)]):
            tools = exchange.request.get("tools")
            yield {"messages": [*sent, said]} | ({"tools": tools} if tools else {})


def _gist(message: JsonObject) -> object:
    """What a reply says, however its JSON was spaced when it was sent back."""
    made = message.get("tool_calls")
    entries = [each for each in made if isinstance(each, dict)] if isinstance(made, list) else []
    functions = [each["function"] for each in entries if isinstance(each.get("function"), dict)]
    calls = [(each.get("name"), arguments_from(each.get("arguments"))) for each in functions]
    return str(message.get("content") or "").strip(), calls


def message_of(exchange: Exchange) -> JsonObject | None:
    match exchange.response:
        case {"choices": [{"message": dict(message)}, *_]}:
            return message
    return None


def _told(episode: Episode) -> Iterator[JsonObject]:
    if not (episode.briefing and episode.opening and episode.turns):
        return
    talk = Conversation(episode.briefing, native=True, pictures=False, history=len(episode.turns))
    steps = [Step(episode.opening)]
    for turn in episode.turns:
        talk.add_observations(steps)
        talk.add_reply(turn.decision)
        steps = turn.steps
    tools = [function_tool(tool) for tool in episode.briefing.tools]
    yield {"messages": [*talk.messages(), talk.said()]} | ({"tools": tools} if tools else {})
