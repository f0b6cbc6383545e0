"""Stored episodes as the tokens that a model would have read and written in them."""

from collections.abc import Iterable, Iterator

from rollyard.core.model import POLICY
from rollyard.core.record import Episode, Turn
from rollyard.core.step import Step
from rollyard.exports.branches import calls_of
from rollyard.exports.tokens import Said, joined
from rollyard.models.dialects.requests import function_tool
from rollyard.models.gateway import text_tools
from rollyard.models.local.loading import LoadedModel
from rollyard.models.replies import read_reply
from rollyard.models.view import View
from rollyard.policies.conversation import Conversation
from rollyard.util.json import JsonObject

IGNORED = -100


def examples_of(
    episode: Episode, weights: LoadedModel, *, native: bool, history: int | None, skip: int = 0
) -> Iterator[JsonObject]:
    """Yield an episode's training examples, each with `input_ids` and `labels`.

    The first `skip` turns, and unusable ones, are only context.
    """
    template = weights.template
    calls: Iterable[tuple[JsonObject, JsonObject]] = (
        (request, said)
        for number, (turn, request, said) in enumerate(_turns(episode, native, history))
        if number >= skip and _usable(turn)
    )
    if episode.program_log is not None:
        calls = _program_calls(episode, native)
    turns = (Said(template.tokens(r), template.reply(r, said, weights.ends)) for r, said in calls)
    for sample in joined(turns):
        pairs = zip(sample["input_ids"], sample["mask"], strict=True)
        labels = [token if own else IGNORED for token, own in pairs]
        yield {"input_ids": sample["input_ids"], "labels": labels}


def _program_calls(episode: Episode, native: bool) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Yield each request of a program with its whole reply, as the gateway gives them to `hf:`."""
    for view in map(View, calls_of(episode, POLICY).values()):
        said, request = view.reply, view.chat
        if not said or view.stop_reason not in ("end", "tool_calls"):
            continue
        if (said.text.strip() or said.tool_calls) and None not in (
            c.arguments for c in said.tool_calls
        ):
            [reply] = text_tools.as_text({"messages": [said.as_chat]})["messages"]
            if not native:
                request, reply = (
                    text_tools.with_tools_in_prompt(request),
                    text_tools.as_written(reply),
                )
            yield text_tools.as_text(request), reply


def _turns(
    episode: Episode, native: bool, history: int | None
) -> Iterator[tuple[Turn, JsonObject, JsonObject]]:
    """Yield each turn with its request and reply.

    A model's replies stand as they were, if their form fits. Otherwise they are written again, as
    the `hf:` policy would have had them.
    """
    briefing = episode.briefing
    if not (briefing and episode.opening):
        return
    talk = Conversation(briefing, native=native, pictures=False, history=history)
    tools = [function_tool(tool) for tool in briefing.tools if native]
    schemas = {tool.name: tool.parameters for tool in briefing.tools}
    steps = [Step(episode.opening)]
    for turn in episode.turns:
        talk.add_observations(steps)
        request, steps = {"messages": talk.messages(), "tools": tools or None}, turn.steps
        exchange = next((each for each in turn.player_exchanges if not each.error), None)
        if exchange is None:
            talk.add_reply(turn.decision)
            yield turn, request, talk.said()
        else:
            view = View(exchange)
            talk.add_reply(read_reply(view, schemas, replies=briefing.replies))
            fits = all(view.chat.get(part) == request[part] for part in request)
            yield turn, request, view.reply.as_chat if fits and view.reply else talk.said()


def _usable(turn: Turn) -> bool:
    """Return whether all of a turn's calls were well formed."""
    return bool(turn.steps) and all(step.refused in (None, "tool_refused") for step in turn.steps)
