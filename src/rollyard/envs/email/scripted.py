"""A player that knows only the question and what the tools give. It reads as a hasty person does.

It searches for the name and the subject of a question, reads the newest message that is not a
forward, a draft or itself a question, and takes from it a value of the kind that was asked for.
"""

import re
from collections.abc import Generator
from typing import NamedTuple, TypeAlias

from rollyard.core.step import Call, Observation
from rollyard.core.tools import Script

_MOST_READS = 3
_NAME = r"[A-Z][a-z]+ [A-Z][a-z]+"
_PLACE = r"(?:(?<=\bin )|(?<=\bto ))[A-Z][a-z]+"


class Subject(NamedTuple):
    """The words of a question that point to it, the word to search for, and a value's shape."""

    cue: str
    keyword: str
    shape: str


_OF_A_LEAD = Subject(r"extension|number .* dial", "extension", r"\b\d{4}\b")
_OF_A_VENDOR = Subject(r"based|headquarter", "based", _PLACE)
_LEAD = Subject(r"\b(?:lead|leads|charge|runs)\b", "lead", _NAME)
_VENDOR = Subject(r"vendor|supplier|supplies", "vendor", _NAME)
_SUBJECTS = (
    Subject(r"budget|spend|money", "budget", r"\$[\d,]+\d"),
    Subject(r"deadline|due|finished", "deadline", r"[A-Z][a-z]+ \d\d?, \d{4}"),
    Subject(r"offsite|meet\b", "offsite", _PLACE),
    Subject(r"headcount|many people|how large", "headcount", r"\b\d+\b"),
    _LEAD,
    _VENDOR,
)

Finding: TypeAlias = Generator[Call, Observation, tuple[str, list[str]]]
"""Gives a value, or nothing; and the messages that it came from."""


def answering(opening: str) -> Script:
    """Play one episode: look the answer up, and give it or terminate."""
    answer, sources = yield from _answer(opening.rpartition("Question: ")[2])
    if answer:
        yield Call("answer_question", {"answer": answer, "sources": sources})
    else:
        yield Call("terminate")


def _answer(question: str) -> Finding:
    def asks(subject: Subject) -> bool:
        return bool(re.search(subject.cue, question, re.I))

    name = re.search(rf"(?<= ){_NAME}", question)
    subject = next(filter(asks, (*_SUBJECTS, _OF_A_LEAD, _OF_A_VENDOR)), None)
    if not (name and subject):
        return "", []
    value, sources = yield from _look_up(name[0], subject)
    further = {_LEAD: _OF_A_LEAD, _VENDOR: _OF_A_VENDOR}.get(subject)
    if value and further and asks(further):
        value, more = yield from _look_up(value, further)
        sources += more
    return value, sources


def _look_up(name: str, subject: Subject) -> Finding:
    found = yield Call("search_emails", {"keywords": [name, subject.keyword]})
    hits = re.findall(r"(?m)^(<\S+>) [^|]*\| (.*?) \| (.*)", found.text)
    likely = [
        message_id
        for message_id, title, snippet in hits
        if not re.search(r"^Fwd:|draft", title, re.I) and "?" not in snippet
    ]
    for message_id in likely[:_MOST_READS]:
        email = yield Call("read_email", {"message_id": message_id})
        if value := _value_in(email.text.partition("\n\n")[2], name, subject):
            return value, [message_id]
    return "", []


def _value_in(body: str, name: str, subject: Subject) -> str:
    for sentence in re.split(r"(?<=[.?])\s+|\n", re.sub(r"(?m)^>.*", "", body)):
        if name in sentence and subject.keyword in sentence and not sentence.endswith("?"):
            rest = re.sub(rf"(?:The |For )?{name}", "it", sentence)
            for value in re.finditer(subject.shape, rest):
                if not re.search(r"(?:from|not|instead of)(?: in)? $", rest[: value.start()]):
                    return value[0]
    return ""
