"""An episode as chat messages. It calls no model, so any player's episode can be told this way."""

import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from rollyard.core.pictures import data_url
from rollyard.core.policy import Decision, EnvPrompt
from rollyard.core.step import Call, Step
from rollyard.models.dialects.common import NOTHING, AssistantMessage
from rollyard.models.encoding import Encoder
from rollyard.models.replies import ParsedToolCall, Reply
from rollyard.models.tool_prompt import example_call, tool_prompt, written_call
from rollyard.util.json import JsonObject
from rollyard.util.text import encodable

_PROBLEMS = {
    "no_call": "Your reply had no tool call.",
    "empty_reply": "Your reply was empty.",
    "cut_off": "Your reply was cut off at the length limit, so be brief.",
    "broken_call": "Your tool call could not be read: its arguments must be a valid JSON object.",
    "rejected_call": "Your tool call was malformed, or did not fit the tool.",
    "call_in_reasoning": "Your tool call was inside your reasoning, where it does nothing.",
}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_LOST_CALL = "Error: one more call could not be read, and was not run."
_GAP = "[Earlier turns are left out.]"
_SHORTEST_CUT = 500
_PICTURES = "The pictures that came with that result:"


@dataclass(frozen=True, slots=True)
class _Shown:
    """What the model is told at once: text, and pictures as content parts."""

    text: str
    pictures: tuple[JsonObject, ...] = ()


@dataclass(frozen=True, slots=True)
class _Turn:
    """The assistant's message and what came of it. `news` is false if the world did not answer."""

    messages: list[JsonObject]
    news: bool


class Conversation:
    """One episode's chat history. Call `add_observations` and `add_reply` by turns, in that order.

    A message is never changed once it is made, and each request holds the same objects as the
    last. A window keeps the instructions, the opening observation (which may hold the task), and
    whole turns, so that roles alternate and each call keeps its result.
    """

    def __init__(
        self, briefing: EnvPrompt, *, native: bool, pictures: bool, history: int | None = None
    ) -> None:
        self.encoder = Encoder(continues=briefing.max_turns > 1)
        """What the model layer keeps from one of its requests to the next."""
        self._briefing = briefing
        self._native = native
        self._pictures = pictures
        instructions = [briefing.instructions]
        if briefing.tools and not native:
            instructions.append(tool_prompt(briefing.tools, replies=briefing.replies))
        system = encodable("\n\n".join(filter(None, instructions)))
        self._system = [{"role": "system", "content": system}] if system else []
        self._turns: deque[_Turn] = deque(maxlen=briefing.history if history is None else history)
        self._messages: list[JsonObject] = []
        """Those of the turns, in one list."""
        self._count = 0
        self._ids: set[str] = set()
        self._said: Reply | None = None
        self._assistant: JsonObject = {}
        self._opening = self._news = self._complaint = _Shown("")
        self._first: JsonObject = {}
        self._first_with_gap: JsonObject = {}

    def add_observations(self, steps: Sequence[Step]) -> None:
        """Take in the opening observation, or what came of the last decision."""
        results = [self._show(step) for step in steps]
        if self._said is None:
            opening, given = _joined(results), steps[-1].observation.messages
            self._open(self._after_examples(opening, given) if given else opening)
            return
        reply = self._said
        notes = []
        if reply.unusable:
            notes.append(_Shown(self._correction(reply.unusable)))
        elif reply.lost_call or (not self._native and _has_broken(reply)):
            notes.append(_Shown(_LOST_CALL))
        shown = _joined(results + notes)
        if self._native and reply.attempts:
            answers = self._tool_messages(reply, results, shown)
        else:
            answers = [_user(shown)]
        news = any(step.shows_world for step in steps)
        self._add_turn(_Turn([self._assistant, *answers], news))
        self._count += 1
        self._news, self._complaint = (shown, _Shown("")) if news else (self._news, shown)

    def add_reply(self, said: Reply | Decision) -> Decision:
        """Take in a model's reply, or another player's decision. Each call is given an id."""
        reply = _as_reply(said) if isinstance(said, Decision) else said
        self._said, attempts = reply, reply.attempts
        for index, attempt in enumerate(attempts):
            attempt.id = self._id_for(attempt, index)
        self._assistant = AssistantMessage.of(self._message(reply), reply.original)
        if reply.unusable:
            return Decision(unusable=reply.unusable)
        if not attempts:
            return Decision(reply=reply.text)
        return Decision(
            [
                Call(each.tool, each.arguments, each.id)
                for each in attempts
                if each.arguments is not None
            ]
        )

    def messages(self) -> list[JsonObject]:
        """Return the messages of the next request."""
        return [*self._system, self._lead(), *self._messages]

    def said(self) -> JsonObject:
        """Return the assistant's message for the last `add_reply`, as later requests hold it."""
        return self._assistant

    def drop_pictures(self) -> bool:
        """Go on in text alone. Returns whether there were pictures to drop."""
        had = any(isinstance(message.get("content"), list) for message in self.messages())
        self._pictures = False
        if self._opening.pictures:
            self._open(_Shown(self._opening.text))
        self._news, self._complaint = _Shown(self._news.text), _Shown(self._complaint.text)
        for turn in self._turns:
            turn.messages[:] = filter(None, map(_without_pictures, turn.messages))
        self._messages = [message for turn in self._turns for message in turn.messages]
        return had

    def shorten(self) -> bool:
        """Halve the window; or, once that is one turn, the longest texts. Return if that helped."""
        before = self.messages()
        if len(self._turns) > 1:
            self._turns = deque(self._turns, maxlen=len(self._turns) // 2)
        else:
            told = [
                self._opening.text,
                self._news.text,
                *map(_text_of, before[len(self._system) :]),
            ]
            cut = partial(_halved, over=max(_SHORTEST_CUT, max(map(len, told)) // 2))
            self._news = replace(self._news, text=cut(self._news.text))
            self._open(replace(self._opening, text=cut(self._opening.text)))
            for turn in self._turns:
                turn.messages[1:] = [
                    each | {"content": cut(text)} if (text := _text_of(each)) else each
                    for each in turn.messages[1:]
                ]
        self._messages = [message for turn in self._turns for message in turn.messages]
        return self.messages() != before

    def _add_turn(self, turn: _Turn) -> None:
        self._messages += turn.messages
        if len(self._turns) == self._turns.maxlen:
            del self._messages[: len((self._turns[0] if self._turns else turn).messages)]
        self._turns.append(turn)

    def _after_examples(self, opening: _Shown, given: list[JsonObject]) -> _Shown:
        """Take an opening's earlier messages as a part of every request, and return its last."""
        *earlier, last = ({**each, "content": encodable(each["content"])} for each in given)
        if self._system and earlier and earlier[0]["role"] == "system":
            both = f"{self._system.pop()['content']}\n\n{earlier[0]['content']}"
            earlier[0] = {"role": "system", "content": both}
        self._system += earlier
        return _Shown(last["content"], opening.pictures)

    def _open(self, opening: _Shown) -> None:
        self._opening = opening
        self._first = _user(opening)
        self._first_with_gap = _user(_joined([opening, _Shown(_GAP)]))

    def _lead(self) -> JsonObject:
        """Return the first user message: the opening, and a note if turns were left out."""
        if self._count == len(self._turns):
            return self._first
        if any(turn.news for turn in self._turns):
            return self._first_with_gap
        # The window holds only corrections, or nothing; the model still needs to see the world.
        parts = [self._opening, _Shown(_GAP), self._news]
        return _user(_joined(parts if self._turns else [*parts, self._complaint]))

    def _show(self, step: Step) -> _Shown:
        pictures = step.observation.pictures if self._pictures else ()
        parts = ({"type": "image_url", "image_url": {"url": data_url(each)}} for each in pictures)
        return _Shown(encodable(step.observation.text), tuple(parts))

    def _message(self, reply: Reply) -> JsonObject:
        if self._native and reply.attempts:
            calls = [_tool_call(attempt) for attempt in reply.attempts]
            content = reply.prose or None
            return {"role": "assistant", "content": content, "tool_calls": calls, **reply.carried}
        lines = [reply.text]
        if not reply.written:
            lines += [written_call(each.tool, each.arguments or {}) for each in reply.attempts]
        return {"role": "assistant", "content": "\n".join(filter(None, lines)) or NOTHING}

    def _tool_messages(
        self, reply: Reply, results: list[_Shown], shown: _Shown
    ) -> list[JsonObject]:
        """Return a `tool` message for each call, and a user message for any pictures."""
        remaining = iter(results)
        error = f"Error: {self._correction(reply.unusable or 'broken_call')}"
        texts = [
            error if each.arguments is None else next(remaining).text for each in reply.attempts
        ]
        for played in remaining:  # What the environment did with a turn that had no call.
            texts[-1] += f"\n\n{played.text}"
        if reply.lost_call and not reply.unusable:
            texts[-1] += f"\n\n{_LOST_CALL}"
        messages = [
            {"role": "tool", "tool_call_id": attempt.id, "content": text or NOTHING}
            for attempt, text in zip(reply.attempts, texts, strict=True)
        ]
        # OpenAI takes pictures only from the user.
        return [*messages, _user(_Shown(_PICTURES, shown.pictures))] if shown.pictures else messages

    def _correction(self, cause: str) -> str:
        """Return what the model is told after an unusable reply."""
        problem = _PROBLEMS.get(cause, "Your reply could not be used.")
        if not self._briefing.tools:
            return f"{problem} Give your answer."
        ask = "Give your answer, or call a tool" if self._briefing.replies else "Call a tool"
        if self._native:
            return f"{problem} {ask}."
        return f"{problem} {ask}, such as:\n{example_call(self._briefing.tools)}"

    def _id_for(self, attempt: ParsedToolCall, index: int) -> str:
        """Return the call's own id, or a new one if that is missing or taken."""
        chosen = attempt.id
        while not chosen or chosen in self._ids:
            # Nine letters and digits, which is all that Mistral's templates accept.
            chosen = f"c{self._count:05d}{index:03d}"
            index += 1
        self._ids.add(chosen)
        return chosen


def _text_of(message: JsonObject) -> str:
    is_told = message["role"] != "assistant" and isinstance(message["content"], str)
    return message["content"] if is_told else ""


def _halved(text: str, over: int) -> str:
    kept = len(text) // 4
    return f"{text[:kept]}\n[...]\n{text[-kept:]}" if len(text) > over else text


def _as_reply(decision: Decision) -> Reply:
    text = encodable(decision.reply or "")
    attempts = [ParsedToolCall(call.tool, call.arguments, call.id) for call in decision.calls]
    return Reply(text, text, attempts, unusable=decision.unusable)


def _has_broken(reply: Reply) -> bool:
    return any(attempt.arguments is None for attempt in reply.attempts)


def _tool_call(attempt: ParsedToolCall) -> JsonObject:
    """Return a call in the API's form, with a name and arguments that a server will accept."""
    function = {
        "name": _NOT_IN_A_NAME.sub("_", attempt.tool[:64]),
        "arguments": _as_json(attempt.arguments or {}),
    }
    return {"id": attempt.id, "type": "function", "function": function, **attempt.carried}


def _joined(parts: Sequence[_Shown]) -> _Shown:
    text = "\n\n".join(part.text for part in parts if part.text)
    return _Shown(text, tuple(picture for part in parts for picture in part.pictures))


def _user(shown: _Shown) -> JsonObject:
    text = shown.text or NOTHING
    content = [{"type": "text", "text": text}, *shown.pictures] if shown.pictures else text
    return {"role": "user", "content": content}


def _without_pictures(message: JsonObject) -> JsonObject | None:
    if not isinstance(message.get("content"), list):
        return message
    text = message["content"][0]["text"]
    return None if text is _PICTURES else _user(_Shown(text))
