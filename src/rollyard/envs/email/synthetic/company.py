"""The company's year. A fact is asked for, drafted, stated, echoed and corrected, in a thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import product
from random import Random
from typing import NamedTuple

from rollyard.envs.email.mail.dates import DAY
from rollyard.envs.email.mail.message import Message
from rollyard.envs.email.synthetic import phrases
from rollyard.envs.email.synthetic.phrases import Topic

FIRST_DAY = date(2024, 1, 1)
PROJECTS, TEAM, SMALL_TALK = 140, 3, 500

_FIRST_SECOND = (FIRST_DAY - date(1970, 1, 1)).days * DAY
_SETTLED, _DRAFTED, _ECHOED, _CORRECTED, _FORWARDED = 0.94, 0.2, 0.25, 0.35, 0.4
"""The chances of each turn that a thread may take."""


class Said(NamedTuple):
    """A value that was stated for a fact: when, and in which message."""

    day: int
    value: str
    message_id: str


@dataclass(slots=True)
class Fact:
    """One fact about a project. `history` is what was said of it with authority, oldest first."""

    opened: int
    history: list[Said] = field(default_factory=list)
    drafted: str = ""
    days: list[int] = field(default_factory=list)
    """Those on which its thread has a message."""

    def on(self, day: int) -> Said | None:
        """Return the latest statement as of that day, or None."""
        return next((each for each in reversed(self.history) if each.day <= day), None)


class Project(NamedTuple):
    name: str
    team: list[str]
    facts: dict[Topic, Fact]


def address(person: str) -> str:
    return f"{person.split()[0].lower()}@{phrases.DOMAIN}"


class Company:
    """An invented company's people, projects and messages, all made from one seed."""

    def __init__(self, seed: int) -> None:
        self._rng = rng = Random(f"company {seed}")
        self._ids = iter(rng.sample(range(10_000, 100_000), 8000))
        surnames = rng.sample(phrases.SURNAMES, len(phrases.GIVEN_NAMES))
        self.people = [*map(" ".join, zip(phrases.GIVEN_NAMES, surnames, strict=True))]
        self.firms = [f"{firm} {rng.choice(phrases.TRADES)}" for firm in phrases.FIRMS]
        self.messages: list[Message] = []
        self.notices = {each: self._notice(each, phrases.EXTENSION) for each in self.people}
        self.notices |= {each: self._notice(each, phrases.SEAT) for each in self.firms}
        names = rng.sample([*map(" ".join, product(phrases.COLOURS, phrases.CREATURES))], PROJECTS)
        self.projects = [*map(self._project, names)]
        for _ in range(SMALL_TALK):
            self._small_talk()

    def _project(self, name: str) -> Project:
        team, start = self._rng.sample(self.people, TEAM), self._rng.randrange(14, 240)
        facts = {topic: self._thread(name, topic, team, start) for topic in phrases.OF_A_PROJECT}
        return Project(name, team, facts)

    def _thread(self, it: str, topic: Topic, team: list[str], start: int) -> Fact:
        """Write the messages about one fact of a project, and return the fact."""
        rng, subject = self._rng, f"{it} {topic.word}"
        asker, owner, other = rng.sample(team, 3)
        fact = Fact(day := start + rng.randrange(30))

        def send(day: int, sender: str, subject: str, body: str) -> str:
            fact.days.append(day)
            return self._send(day, sender, [each for each in team if each != sender], subject, body)

        send(day, asker, subject, rng.choice(phrases.ENQUIRIES).format(it=it, word=topic.word))
        wording, value = rng.choice(topic.statements), self._value(topic)
        if rng.random() < _DRAFTED:
            fact.drafted = self._value(topic, value)
            draft = wording.format(it=it, new=fact.drafted)
            send(day + 1, other, f"Draft: {subject}", f"{rng.choice(phrases.DRAFTS)}\n{draft}")
        if rng.random() > _SETTLED:
            return fact
        day, statement = day + rng.randrange(3, 12), wording.format(it=it, new=value)
        sent = send(day, owner, f"Re: {subject}", self._email_body(statement, owner))
        fact.history.append(Said(day, value, sent))
        if rng.random() < _ECHOED:
            send(day + 1, asker, f"Re: {subject}", f"{rng.choice(phrases.THANKS)}\n> {statement}")
        if rng.random() < _CORRECTED:
            stated, day, new = day, day + rng.randrange(4, 40), self._value(topic, value)
            correction = rng.choice(topic.corrections).format(it=it, new=new, old=value)
            sent = send(day, owner, f"Re: {subject}", self._email_body(correction, owner))
            fact.history.append(Said(day, new, sent))
            if rng.random() < _FORWARDED:
                note = f"{rng.choice(phrases.FORWARDS)} Sent {FIRST_DAY + timedelta(stated)}:"
                send(day + rng.randrange(1, 6), other, f"Fwd: {subject}", f"{note}\n> {statement}")
        return fact

    def _notice(self, it: str, topic: Topic) -> Fact:
        """Write what the whole company is told of a person or a firm, and return the fact."""
        rng, fact, old = self._rng, Fact(0), ""
        changes = [(rng.randrange(10), topic.statements)]
        if rng.random() < _CORRECTED:
            changes.append((rng.randrange(30, 300), topic.corrections))
        for day, wordings in changes:
            new = self._value(topic, old)
            body = rng.choice(wordings).format(it=it, new=new, old=old)
            sent = self._send(day, "Office", ["Staff"], f"Directory: {it}", body, self.people)
            fact.history.append(Said(day, new, sent))
            old = new
        return fact

    def _small_talk(self) -> None:
        rng = self._rng
        project = rng.choice(self.projects)
        fields = {
            "it": project.name,
            "person": rng.choice(self.people),
            "city": rng.choice(phrases.CITIES),
            "firm": rng.choice(self.firms),
            "number": rng.randrange(2, 40),
        }
        subject, body = (each.format(**fields) for each in rng.choice(phrases.SMALL_TALK))
        sender, reader = rng.sample(project.team, 2)
        day = project.facts[phrases.LEAD].opened + rng.randrange(80)
        self._send(day, sender, [reader], subject, self._email_body(body, sender))

    def _value(self, topic: Topic, unlike: str = "") -> str:
        rng = self._rng
        if topic is phrases.BUDGET:
            value = f"${rng.randrange(20, 950)},000"
        elif topic is phrases.DEADLINE:
            value = f"{rng.choice(phrases.MONTHS)} {rng.randrange(1, 29)}, {FIRST_DAY.year + 1}"
        elif topic is phrases.HEADCOUNT:
            value = str(rng.randrange(4, 60))
        elif topic is phrases.EXTENSION:
            value = str(rng.randrange(3000, 9000))
        else:
            named = {phrases.LEAD: self.people, phrases.VENDOR: self.firms}
            value = rng.choice(named.get(topic) or phrases.CITIES)
        return self._value(topic, unlike) if value == unlike else value

    def _email_body(self, news: str, sender: str) -> str:
        opening, aside = self._rng.choice(phrases.OPENINGS), self._rng.choice(phrases.ASIDES)
        return f"{opening}\n{f'{news} {aside}'.strip()}\n{sender.split()[0]}"

    def _send(
        self, day: int, sender: str, to: list[str], subject: str, body: str, bcc: Sequence[str] = ()
    ) -> str:
        name = f"<{next(self._ids)}@syn>"
        sent = _FIRST_SECOND + day * DAY + self._rng.randrange(8 * 3600, 18 * 3600)
        people = (*map(address, to),), (), (*map(address, bcc),)
        self.messages.append(Message(name, sent, address(sender), *people, subject, body))
        return name
