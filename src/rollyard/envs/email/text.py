"""What the agent reads. It is kept short, as small models pay for every token."""

from collections.abc import Iterable, Sequence

from rollyard.envs.email.mail.dates import day_of, minute_of
from rollyard.envs.email.mail.inbox import Hit
from rollyard.envs.email.mail.message import Message
from rollyard.envs.email.questions import Question

LONGEST_READ, MOST_ADDRESSES, LONGEST_IN_A_HIT = 20_000, 20, 120


def opening(question: Question, synthetic: bool) -> str:
    label = " (synthetic mail)" if synthetic else ""
    return (
        f"Inbox: {question.inbox_address}{label}\nToday: {question.query_date}\n"
        f"Question: {question.question}"
    )


def listing(hits: Sequence[Hit]) -> str:
    """Return a line for each search result."""
    lines = (
        f"{hit.id} {day_of(hit.sent)} {hit.sender} | {_brief(hit.subject)} | {_brief(hit.snippet)}"
        for hit in hits
    )
    return "\n".join(lines) or "No emails match."


def emails(messages: Iterable[Message]) -> str:
    """Return the messages with their headers, as `read_email` shows them."""
    return "\n\n".join(map(_email, messages))


def _email(message: Message) -> str:
    headers = {
        "Date": minute_of(message.sent),
        "From": message.sender,
        "To": _people(message.to),
        "Cc": _people(message.cc),
        "Bcc": _people(message.bcc),
        "Subject": message.subject,
    }
    head = "".join(f"{name}: {value}\n" for name, value in headers.items() if value)
    more = len(message.body) - LONGEST_READ
    note = f"\n[{more:,} more characters]" if more > 0 else ""
    return f"{head}\n{message.body[:LONGEST_READ]}{note}"


def _people(people: Sequence[str]) -> str:
    more = len(people) - MOST_ADDRESSES
    return ", ".join(people[:MOST_ADDRESSES]) + (f" and {more} more" if more > 0 else "")


def _brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= LONGEST_IN_A_HIT else f"{line[:LONGEST_IN_A_HIT]}..."
