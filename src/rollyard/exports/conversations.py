"""A stored episode as chat conversations, in the shape that fine-tuning takes."""

from collections.abc import Iterator

from rollyard.core.agent_view import view_of
from rollyard.core.model import POLICY
from rollyard.core.record import Episode
from rollyard.core.step import Step
from rollyard.exports.branches import branches, calls_of
from rollyard.models.dialects.requests import function_tool
from rollyard.policies.conversation import Conversation
from rollyard.util.json import JsonObject


def conversations(episode: Episode, agent: str = POLICY) -> Iterator[JsonObject]:
    """Yield what a model was sent and said; or, if no model played, what one would have been.

    A conversation ends at each reply that no later request goes on from as it was said. In a
    program's, a reply that another conversation trains on, or that it made up, has a weight of 0.
    """
    episode = view_of(episode) if agent == POLICY else episode
    is_program = episode.program_log is not None
    if agent == POLICY and not (is_program or calls_of(episode, agent)):
        yield from told(episode)
    for chat, sampled, _ in branches(episode, agent):
        for place, message in enumerate(chat["messages"]) if is_program else ():
            if message.get("role") == "assistant" and place not in sampled:
                chat["messages"][place] = message | {"weight": 0}
        yield chat


def told(episode: Episode) -> Iterator[JsonObject]:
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
