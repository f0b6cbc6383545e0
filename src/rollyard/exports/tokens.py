"""An episode as the very tokens that its model read and wrote."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rollyard.core.agent_view import view_of
from rollyard.core.errors import UsageError
from rollyard.core.model import POLICY
from rollyard.core.record import Episode
from rollyard.exports.branches import calls_of
from rollyard.models.view import View
from rollyard.util.json import JsonObject

_OPEN_SAMPLES = 64
"""How many branches may still go on. An older one that does begins a new sample."""


class Said(NamedTuple):
    """The token ids of one model call, with the reply's logprobs if the model gave them."""

    prompt: list[int]
    reply: list[int]
    logprobs: list[Any] | None = None


def token_samples(episode: Episode, agent: str) -> Iterator[JsonObject]:
    """Yield training samples of the tokens that one role read and wrote in an episode."""
    return joined(_said(episode, agent))


def joined(turns: Iterable[Said]) -> Iterator[JsonObject]:
    """Yield samples: one for each chain of calls in which every prompt continues a reply.

    `mask` is 1 on the tokens that the model sampled. `logprobs` is 0 on the others, and is None
    as a whole if the model gave none.
    """
    samples: list[JsonObject] = []
    for prompt, reply, logprobs in turns:
        begun = (each for each in reversed(samples) if _begins(prompt, each["input_ids"]))
        if (sample := next(begun, None)) is None:
            samples.append(sample := {"input_ids": [], "mask": [], "logprobs": []})
        read = len(prompt) - len(sample["input_ids"])
        sample["input_ids"] = prompt + reply
        sample["mask"] += [0] * read + [1] * len(reply)
        known = logprobs is not None and sample["logprobs"] is not None
        sample["logprobs"] = (
            [*sample["logprobs"], *[0.0] * read, *(logprobs or ())] if known else None
        )
        if len(samples) > _OPEN_SAMPLES:
            yield samples.pop(0)
    yield from samples


def _begins(prompt: list[int], tokens: list[int]) -> bool:
    return prompt[len(tokens) - 1 : len(tokens)] == tokens[-1:] and prompt[: len(tokens)] == tokens


def _said(episode: Episode, agent: str) -> Iterator[Said]:
    for exchange in calls_of(view_of(episode) if agent == POLICY else episode, agent).values():
        view = View(exchange)
        if view.reply is None:
            continue  # The server refused what the model wrote, and sent no tokens.
        prompt, reply, logprobs = view.token_ids
        if not (isinstance(prompt, list) and isinstance(reply, list)):
            raise UsageError(
                f"{episode.result.id} has no token ids. Play it with hf:, or on vLLM with "
                """--extra-body '{"return_token_ids": true}'."""
            )
        yield Said(prompt, reply, _logprobs(logprobs, len(reply)))


def _logprobs(given: JsonObject | None, count: int) -> list[Any] | None:
    match given:
        case {"content": list(tokens)} if len(tokens) == count:
            return [token.get("logprob") for token in tokens]
    return None
