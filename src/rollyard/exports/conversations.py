"""A stored episode as chat conversations, in the shape that fine-tuning takes."""

from collections.abc import Iterator

from rollyard.core.model import Exchange
from rollyard.core.record import Episode
from rollyard.core.step import Step
from rollyard.models.dialects.requests import function_tool
from rollyard.models.view import Message, View, read_message
from rollyard.policies.conversation import Conversation
from rollyard.util.json import JsonObject


def conversations(episode: Episode, agent: str = "policy") -> Iterator[JsonObject]:
    """Yield what a model was sent and said; or, if no model played, what one would have been.

    A conversation ends at each reply that no later request goes on from as it was said.
    """
    exchanges = episode.exchanges
    own = {at: each for at, each in enumerate(exchanges) if each.role == agent and not each.error}
    if not own and agent == "policy":
        yield from _told(episode)
    children = (each for each in own.values() if each.parent is not None)
    continued = {each.parent for each in children if _goes_on(own.get(each.parent or 0), each)}
    for position, exchange in own.items():
        view = View(exchange)
        if position not in continued and view.reply:
            chat = view.chat
            yield chat | {"messages": [*chat["messages"], view.reply.as_chat]}


def _goes_on(parent: Exchange | None, exchange: Exchange) -> bool:
    """Return whether a request continues its parent's conversation, with the reply unchanged."""
    if parent is None or (said := View(parent).reply) is None:
        return False
    place = len(View(parent).chat["messages"])
    return _gist(read_message(View(exchange).chat["messages"][place])) == _gist(said)


def _gist(message: Message) -> object:
    """Return what a reply says, however its JSON was spaced when it was sent back."""
    return message.text.strip(), [(call.name, call.arguments) for call in message.tool_calls]


def _told(episode: Episode) -> Iterator[JsonObject]:
    """Yield the conversation that a model would have had, for an episode that no model played."""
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
