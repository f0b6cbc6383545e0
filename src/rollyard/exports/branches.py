"""The conversations that a model saw in an episode: one for each branch of its calls."""

import json
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from rollyard.core.model import POLICY, Exchange
from rollyard.core.record import Episode
from rollyard.models.view import View, read_message
from rollyard.util.json import JsonObject


class Branch(NamedTuple):
    """A request and its reply, in the chat form, that no later request goes on from.

    `sampled` has, by their place, the replies that the model gave in this very conversation and
    that no earlier branch holds. So each reply is in the `sampled` of exactly one branch.
    """

    chat: JsonObject
    sampled: dict[int, Exchange]
    last: Exchange


def calls_of(episode: Episode, agent: str) -> dict[int, Exchange]:
    """Return a role's answered calls, by position. The policy's include a program's named roles."""
    return {
        at: each
        for at, each in enumerate(episode.exchanges)
        if (each.maker == "player" if agent == POLICY else each.role == agent) and not each.error
    }


def branches(episode: Episode, agent: str = POLICY) -> Iterator[Branch]:
    """Yield each branch, in the order in which they ended."""
    tree, own = _Tree(), calls_of(episode, agent)
    asked: dict[int | None, tuple[int, int, Hashable]] = {}
    replies: dict[int, list[int]] = {}
    for position, exchange in own.items():
        view = View(exchange)
        messages = view.chat["messages"]
        first = _gist(messages[0]) if messages else None
        node, length, known = asked.get(exchange.parent, (0, 0, None))
        # Only chat has its system prompt among the messages, which are all that `parent` goes by.
        node, length = (node, length) if known == first and exchange.dialect == "chat" else (0, 0)
        for message in messages[length:]:
            node = tree.child(node, message)
        asked[position] = node, len(messages), first
        if view.reply:
            replies.setdefault(tree.child(node, view.reply.as_chat), []).append(position)
    leaves = {at: node for node, made in replies.items() if node not in tree.inner for at in made}
    for position, exchange in own.items():
        if position in leaves and (view := View(exchange)).reply:
            chat = view.chat
            sampled = {len(chat["messages"]): exchange}
            for place, node in tree.above(leaves[position], len(chat["messages"])):
                if made := replies.get(node):
                    sampled[place] = own[made.pop(0)]
            yield Branch(
                chat | {"messages": [*chat["messages"], view.reply.as_chat]}, sampled, exchange
            )


class _Tree:
    """Conversations as paths of numbered nodes, from the root 0."""

    def __init__(self) -> None:
        self.inner: set[int] = set()
        self._nodes: dict[tuple[int, Hashable], int] = {}
        self._parents = [0]

    def child(self, parent: int, message: JsonObject) -> int:
        node = self._nodes.setdefault((parent, _gist(message)), len(self._parents))
        if node == len(self._parents):
            self._parents.append(parent)
            self.inner.add(parent)
        return node

    def above(self, node: int, place: int) -> Iterator[tuple[int, int]]:
        """Yield the place and the node of each message before this one."""
        while node := self._parents[node]:
            place -= 1
            yield place, node


def _gist(message: JsonObject) -> Hashable:
    """Return what a message says, however its JSON was spaced when it was sent back."""
    said = read_message(message)
    rest = [part for part in said.parts if not isinstance(part, str)]
    calls = [(call.name, call.arguments) for call in said.tool_calls]
    return said.role, said.text.strip(), hash(json.dumps([rest, calls], sort_keys=True))
