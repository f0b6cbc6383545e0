"""The company's mail as an index in memory, and questions whose answers follow from its facts."""

import sqlite3
import threading
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from random import Random
from typing import NamedTuple

from rollyard.core.tasks import Tasks
from rollyard.envs.email.judging.mentions import Known
from rollyard.envs.email.mail.index import MailIndex
from rollyard.envs.email.mail.writing import fill
from rollyard.envs.email.questions import Question
from rollyard.envs.email.synthetic import phrases
from rollyard.envs.email.synthetic.company import FIRST_DAY, Company, Project, Said, address
from rollyard.envs.email.synthetic.phrases import BY_WAY_OF, Topic
from rollyard.envs.email.synthetic.rivals import known

_A_PROJECT, _TEST_EVERY = 2, 5
"""Each question is put twice about a project, and each fifth project is kept for testing."""
_TOO_EARLY, _OUTSIDER = 0.05, 0.04

_making = threading.Lock()


class _Asked(NamedTuple):
    text: str
    asker: str
    day: int
    evidence: list[Said]
    """The last holds the answer. It is empty if the asker's mail has none."""
    project: Project
    topic: Topic


class _Made(NamedTuple):
    mail: MailIndex
    questions: Tasks[Question]
    company: Company
    asked: dict[str, _Asked]


def mailbox(seed: int) -> tuple[MailIndex, Tasks[Question]]:
    """Return the synthetic mail's index and its questions. A process makes them once."""
    with _making:
        return _mailbox(seed)[:2]


def known_about(seed: int, question: Question) -> Known:
    """Return what the generator knows of one of its questions, for the judge."""
    with _making:
        made = _mailbox(seed)
    asked = made.asked[question.id]
    return known(made.company, asked.project, asked.topic, asked.day)


@lru_cache(maxsize=4)
def _mailbox(seed: int) -> _Made:
    company, rng = Company(seed), Random(f"questions {seed}")
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    fill(db, company.messages)
    index = MailIndex(db, "the synthetic mailbox")
    asked = [
        (each, "train" if number % _TEST_EVERY else "test")
        for number, project in enumerate(company.projects)
        for each in _asked_about(project, company, rng)
    ]
    rng.shuffle(asked)
    # These need no checking, which would take longer than all the rest.
    questions = Tasks(
        Question.model_construct(
            id=f"synthetic-{number}",
            split=split,
            question=each.text,
            answer=each.evidence[-1].value if each.evidence else "",
            message_ids=tuple(said.message_id for said in each.evidence),
            inbox_address=address(each.asker),
            query_date=FIRST_DAY + timedelta(each.day),
            mail_hash=index.digest,
        )
        for number, (each, split) in enumerate(asked)
    )
    by_id = {question.id: each for question, (each, _) in zip(questions, asked, strict=True)}
    return _Made(index, questions, company, by_id)


def _asked_about(project: Project, company: Company, rng: Random) -> Iterator[_Asked]:
    outsiders = [each for each in company.people if each not in project.team]
    for topic in (*phrases.OF_A_PROJECT, *BY_WAY_OF):
        fact = project.facts[BY_WAY_OF.get(topic, topic)]
        for wording in rng.sample(topic.questions, _A_PROJECT):
            day = rng.choice(fact.history).day if fact.history else fact.opened
            day += rng.randrange(20)
            if rng.random() < _TOO_EARLY:
                day = fact.opened + rng.randrange(3)
            asker = rng.choice(outsiders if rng.random() < _OUTSIDER else project.team)
            evidence = [*filter(None, [fact.on(day)])] if asker in project.team else []
            if evidence and topic in BY_WAY_OF:
                evidence += filter(None, [company.notices[evidence[0].value].on(day)])
            yield _Asked(wording.format(it=project.name), asker, day, evidence, project, topic)
