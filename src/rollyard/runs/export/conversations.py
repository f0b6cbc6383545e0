"""A stored episode as chat conversations, in the shape that fine-tuning takes."""

from collections.abc import Iterator

from rollyard.chat.requests import function_tool
from rollyard.core.json import JsonObject
from rollyard.core.model import Exchange
from rollyard.core.record import Episode
from rollyard.core.step import Step
from rollyard.policies.conversation import Conversation


def conversations(episode: Episode) -> Iterator[JsonObject]:
    """What a model was sent and said; or, if no model played, what one would have been.

    There is one conversation while the history only grows, and a new one wherever it does not.
    """
    exchanges = [each for each in episode.exchanges if each.agent == "policy"]
    if not exchanges:
        yield from _told(episode)
    for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=False):
        sent = exchange.request["messages"]
        goes_on = following and following.request["messages"][: len(sent)] == sent
        if not goes_on and (said := message_of(exchange)):
            tools = exchange.request.get("tools")
            yield {"messages": [*sent, said]} | ({"tools": tools} if tools else {})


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
        talk.hear(steps)
        talk.say(turn.decision)
        steps = turn.steps
    tools = [function_tool(tool) for tool in episode.briefing.tools]
    yield {"messages": [*talk.messages(), talk.said()]} | ({"tools": tools} if tools else {})
