"""A message in the one form that every source gives it."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from rollyard.envs.email.mail.markup import plain_text
from rollyard.util.text import encodable

LONGEST_BODY, LONGEST_SUBJECT, LONGEST_NAME = 100_000, 1000, 300

_PIECE = r"""[^\s@<>()\[\],;:"\\\x00-\x1f]"""
_ADDRESS = re.compile(rf"(?<!{_PIECE}){_PIECE}+@{_PIECE}+")
_ENTRY = re.compile(r'(?:"[^"]*"|\([^()]*\)|[^,;])+')
_ASIDE = re.compile(r'"[^"]*"|\([^()]*\)')
_BRACKETED = re.compile(r"<([^<>]*)>")
_DECORATED = re.compile(r'["<(]')
_HTML = re.compile(r"<(?:!doctype\s+html|html)[\s>]", re.I)


class Message(NamedTuple):
    """One email.

    `id` is empty if it had none, and `sent` is in seconds since 1970.
    """

    id: str
    sent: int
    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...]
    bcc: tuple[str, ...]
    subject: str
    body: str


class Unusable(Exception):
    """The reason that something is left out of an index, in words that many may share."""


def message_of(
    id: str, sent: int, sender: object, to: object, cc: object, bcc: object, subject: str, body: str
) -> Message:
    """Return a message with its fields normalized and cut to length. It must have an address."""
    senders, recipients = addresses(sender), (addresses(to), addresses(cc), addresses(bcc))
    if not senders and not any(recipients):
        raise Unusable("no address")
    body = _storable(body).replace("\r\n", "\n").replace("\r", "\n").strip()
    return Message(
        message_id(id),
        sent,
        senders[0] if senders else "",
        *recipients,
        " ".join(_storable(subject).split())[:LONGEST_SUBJECT],
        (plain_text(body) if _HTML.match(body) else body)[:LONGEST_BODY],
    )


def message_id(text: str) -> str:
    """Return a message id in angle brackets, whether or not it came in them."""
    found = _BRACKETED.search(text)
    bare = "".join(_storable(found[1] if found else text).split()).strip("<>")[:LONGEST_NAME]
    return f"<{bare}>" if bare else ""


def addresses(value: object) -> tuple[str, ...]:
    """Return the addresses in a header, a list or a table's cell, in lower case and each once.

    The standard library's parser is slow, and its later versions refuse all of a header that has
    one bad address, as many of Enron's do.
    """
    if not value:
        return ()
    if isinstance(value, str) and value.startswith('["'):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list | tuple):
        return (*dict.fromkeys(each for item in value for each in addresses(item)),)
    text = encodable(str(value)).lower()
    if _DECORATED.search(text):
        text = " ".join(map(_without_name, _ENTRY.findall(text)))
    return (*dict.fromkeys(each.strip("'") for each in _ADDRESS.findall(text)),)


def _without_name(entry: str) -> str:
    """Return an entry without its display name, which may look like another's address."""
    bare = _ASIDE.sub(" ", entry)
    choices = (" ".join(_BRACKETED.findall(bare)), bare)
    return next((each for each in choices if "@" in each), entry)


def _storable(text: str) -> str:
    return encodable(text).replace("\0", "")
