"""Parsing a message's bytes, with the standard library's `email` package."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.errors import InvalidBase64LengthDefect
from email.message import Message as Part

from rollyard.envs.email.mail.dates import seconds
from rollyard.envs.email.mail.markup import plain_text
from rollyard.envs.email.mail.message import LONGEST_SUBJECT, Message, Unusable, message_of

HEADER = re.compile(rb"[A-Za-z][\w-]*[ \t]*:")
"""How a message begins."""

_MAIL_HEADERS = (
    *("message-id", "date", "from", "to", "cc", "bcc", "delivered-to", "subject", "received"),
    *("content-type", "content-transfer-encoding"),
)
_UNINDENTED = re.compile(rb"\n(?![\w-]+[ \t]*:|[ \t])")
_SPACED_NAME = re.compile(rb"^([\w-]+)[ \t]+:", re.M)
_LONGEST_ENCODED = 20 * LONGEST_SUBJECT
"""The header parser takes quadratic time, so it gets only as much as could be kept."""
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030"}
"""What mailers really write under these labels."""
_AS_CP1252 = {code: bytes([code]).decode("cp1252", "replace") for code in range(0x80, 0xA0)}
"""The same correction, for the control characters in a header that was decoded as Latin-1."""


class _RawHeaders(policy.Compat32):
    """A policy that gives each header as text, unparsed, even if it has 8-bit bytes."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return _decoded(value.encode("ascii", "surrogateescape"), "ascii").strip()


_POLICY = _RawHeaders()


def parsed(data: bytes) -> Message:
    """Return the message in `data`, or raise `Unusable` with the reason to skip it."""
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").lstrip()
    if not HEADER.match(data):
        raise Unusable("not a message")
    try:
        mail = message_from_bytes(_with_valid_headers(data), policy=_POLICY)
        if not any(name in mail for name in _MAIL_HEADERS):
            raise Unusable("not a message")
        sent, body = _sent(mail), _body(mail)
    except (RecursionError, ValueError, TypeError, LookupError):
        raise Unusable("broken MIME") from None
    to, cc = (",".join(mail.get_all(name, [])) for name in ("to", "cc"))
    # Mail to a list names its reader only where it was delivered.
    bcc = ",".join(mail.get_all("bcc", []) + mail.get_all("delivered-to", []))
    subject = _header_text(mail.get("subject", ""))
    return message_of(mail.get("message-id", ""), sent, mail["from"], to, cc, bcc, subject, body)


def _with_valid_headers(data: bytes) -> bytes:
    """Return the message with the header lines mended at which the parser would stop.

    Some of Enron's headers go on in a line that is not indented.
    """
    head, blank, content = data.partition(b"\n\n")
    head = _UNINDENTED.sub(b"\n ", head.replace(b"\r", b" "))
    return _SPACED_NAME.sub(rb"\1:", head) + blank + content


def _sent(mail: Part) -> int:
    """Return when a message was sent, or failing that, when it was received."""
    for written in (mail.get("date", ""), mail.get("received", "").rpartition(";")[2]):
        if (sent := seconds(written)) is not None:
            return sent
    raise Unusable("unreadable date" if mail["date"] else "no date")


def _body(mail: Part) -> str:
    """Return the text of a whole message."""
    if mail.get_content_maintype() == "text":
        return _text(mail)
    return "\n\n".join(filter(None, map(str.strip, _texts(mail))))


def _texts(part: Part) -> Iterator[str]:
    """Yield the text of each part: one of any alternatives, and only the name of an attachment."""
    kind = part.get_content_type()
    if part.is_multipart():
        inner = [each for each in part.get_payload() if isinstance(each, Part)]
        if kind == "multipart/alternative":
            plain_first = sorted(inner, key=lambda each: each.get_content_type() != "text/plain")
            choices = ([*_texts(each)] for each in plain_first)
            yield from next((texts for texts in choices if "".join(texts).strip()), ())
            return
        for each in inner:
            if kind == "message/rfc822":
                shown = (name for name in ("From", "Date", "Subject") if name in each)
                yield "\n".join(f"{name}: {_header_text(each[name])}" for name in shown)
            yield from _texts(each)
    # A multipart that is one piece has lost its boundaries, but may still be read.
    elif (
        kind.startswith(("text/", "multipart/")) and part.get_content_disposition() != "attachment"
    ):
        yield _text(part)
    elif name := part.get_filename():
        yield f"[attachment: {_header_text(name)}]"


def _text(part: Part) -> str:
    """Return the text of a part that has no parts of its own."""
    data = part.get_payload(decode=True)
    if any(isinstance(defect, InvalidBase64LengthDefect) for defect in part.defects):
        # It was cut short, one character into a group of four.
        part.set_payload(str(part.get_payload()).rstrip("= \n")[:-1])
        data = part.get_payload(decode=True)
    text = _decoded(data if isinstance(data, bytes) else b"", part.get_content_charset("ascii"))
    return plain_text(text) if part.get_content_type().startswith("text/html") else text


def _header_text(header: str) -> str:
    """Return a header with its encoded words decoded, or as it is if they are not text."""
    if "=?" in header:
        with suppress(ValueError):
            unfolded = header[:_LONGEST_ENCODED].replace("\n", "")
            return str(policy.default.header_factory("subject", unfolded)).translate(_AS_CP1252)
    return header


def _decoded(data: bytes, charset: str) -> str:
    """Return bytes as text.

    Labels are often wrong, and 8-bit text that is valid UTF-8 is hardly ever anything else.
    """
    if not data.isascii():
        with suppress(UnicodeDecodeError):
            return data.decode()
    try:
        name = codecs.lookup(charset).name
        return data.decode(_SUPERSETS.get(name, name), "replace")
    except (LookupError, ValueError):
        return data.decode("cp1252", "replace")
