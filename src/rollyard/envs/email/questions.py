"""Questions: the environment's tasks."""

import re
from datetime import date
from functools import lru_cache
from typing import Annotated, Self

from pydantic import StringConstraints, field_validator, model_validator

from rollyard.core.errors import UsageError
from rollyard.core.tasks import Task, Tasks
from rollyard.envs.email.mail.dates import day_of, seconds
from rollyard.envs.email.mail.index import MailIndex
from rollyard.envs.email.mail.message import addresses, message_id

_LISTED = re.compile(r"""<[^<>]*>|[^\s,;|\[\]{}"'<>]+""")

Trimmed = Annotated[str, StringConstraints(strip_whitespace=True)]


class Question(Task):
    """A question about one person's mail, asked on a given day.

    One that the mail does not answer has neither `answer` nor `message_ids`.
    """

    question: Annotated[Trimmed, StringConstraints(min_length=1)]
    answer: Trimmed = ""
    message_ids: tuple[str, ...] = ()
    inbox_address: str
    query_date: date
    mail_hash: str = ""
    """Set by `put_to`. A run records a hash of its tasks, which so covers the mail as well."""

    @field_validator("answer", mode="before")
    @classmethod
    def _text(cls, given: object) -> object:
        if isinstance(given, bool):
            return "yes" if given else "no"
        return "" if given is None or given != given else given

    @field_validator("message_ids", mode="before")
    @classmethod
    def _ids(cls, given: object) -> list[str]:
        """Return the ids in a cell: a JSON or Python list, or ids with any separator."""
        if given is None or given != given:
            return []
        listed = given if isinstance(given, list | tuple) else _LISTED.findall(str(given))
        return [*filter(None, (message_id(str(each)) for each in listed))]

    @field_validator("inbox_address", mode="before")
    @classmethod
    def _address(cls, given: object) -> str:
        if len(found := addresses(given)) != 1:
            raise ValueError(f"{given!r} is not one email address")
        return found[0]

    @field_validator("query_date", mode="before")
    @classmethod
    def _day(cls, given: object) -> date:
        """Return the day that a cell names."""
        if type(given) is date:
            return given
        # The day as it is written, whatever time and zone follow it.
        text = re.sub(r"(?<=\d)[T ]\d\d?:\d\d.*", "", str(given))
        if (moment := seconds(text)) is None:
            raise ValueError(f"{given!r} is not a date in the form YYYY-MM-DD")
        return day_of(moment)

    @model_validator(mode="after")
    def _answered(self) -> Self:
        if self.message_ids and not self.answer:
            raise ValueError("it has message_ids, but no answer")
        return self


@lru_cache(maxsize=8)
def put_to(questions: Tasks[Question], index: MailIndex) -> Tasks[Question]:
    """Return a file's questions, each with the hash of the mail that it asks about."""
    if not any(each.answer for each in questions):
        raise UsageError(f"no question in {questions.file} has an answer. Add a column 'answer'.")
    inboxes = [*dict.fromkeys(each.inbox_address for each in questions)]
    if not any(
        index.rows("SELECT 1 FROM deliveries WHERE inbox = ? LIMIT 1", [a]) for a in inboxes
    ):
        raise UsageError(
            f"{index.name} has no mail of {inboxes[0]}, nor of any other asker in {questions.file}."
            " Give the index that they ask about, as --set mail=FILE."
        )
    tied = (each.model_copy(update={"mail_hash": index.digest}) for each in questions)
    return Tasks(tied, questions.file)
