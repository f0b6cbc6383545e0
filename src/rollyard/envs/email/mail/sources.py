"""Reading messages, one at a time, from the folders, archives and tables that hold them."""

import codecs
import gzip
import lzma
import os
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO

from rollyard.core.errors import UsageError
from rollyard.core.rows import read_rows
from rollyard.envs.email.mail.dates import seconds
from rollyard.envs.email.mail.message import Message, Unusable, message_of
from rollyard.envs.email.mail.mime import HEADER, parsed
from rollyard.util.compression import DamagedFile, decompressed
from rollyard.util.json import JsonObject

COLUMNS = ("message_id", "subject", "from", "to", "cc", "bcc", "date", "body")

_TABLE = re.compile(r"\.(?:(?:jsonl|ndjson|json|csv|tsv)(?:\.gz)?|parquet)$", re.I)
_ARCHIVE = re.compile(r"\.(?:tar(?:\.gz|\.bz2|\.xz)?|tgz)$", re.I)
# Not every writer escapes a body's `From `, so one parts messages only if a header follows it.
_FROM_LINE = re.compile(rb"\nFrom (?:(?=.*\d:\d\d).*|\S*[ \r]*)\n(?=%b)" % HEADER.pattern)
_ESCAPED = re.compile(rb"^>(?=>*From )", re.M)
_DAMAGED = DamagedFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError
_FIRST_BYTES, _SMALL_BLOCK, _BLOCK = 1000, 2**16, 2**20
LARGEST_MESSAGE = 256 << 20
"""In bytes, with its attachments. Mail servers stop at well under this."""


@dataclass(slots=True)
class Skipped:
    """A count of what was left out for each reason, with the place of the first."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, reason: object, place: str) -> None:
        self.counts[str(reason)] += 1
        self.firsts.setdefault(str(reason), place)

    def told(self) -> list[str]:
        """Return a line for each reason, the commonest first."""
        return [
            f"{count:,} skipped, {reason}: such as {self.firsts[reason]!r}"
            for reason, count in self.counts.most_common()
        ]


def messages_in(source: Path, skipped: Skipped) -> Iterator[Message]:
    """Yield the messages in a file or folder, and note in `skipped` what cannot be used."""
    if source.suffix.lower() in (".zip", ".7z", ".pst", ".xlsx"):
        raise UsageError(f"{source} cannot be read as it is. Unpack it, or export it as mbox.")
    try:
        yield from _folder(source, skipped) if source.is_dir() else _file(source, skipped)
    except Unusable:
        raise UsageError(
            f"{source} is not a table of mail. It needs the columns {', '.join(COLUMNS)};"
            " or a column named message that holds each whole."
        ) from None
    except FileNotFoundError:
        raise UsageError(f"there is no file or folder {source}. Check the path.") from None
    except OSError as error:
        raise UsageError(f"{source} cannot be read: {error.strerror}. Check the path.") from None


def _folder(top: Path, skipped: Skipped) -> Iterator[Message]:
    """Yield the messages of every file under a folder, such as a Maildir."""

    def unreadable(error: OSError) -> None:
        skipped.add("cannot be opened", str(error.filename))

    for folder, folders, names in os.walk(top, onerror=unreadable):
        # A Maildir's `tmp` holds what is still being delivered.
        unfinished = {"tmp"} if {"cur", "new"} <= {*folders} else set()
        folders[:] = sorted({*folders} - unfinished)
        for link in (Path(folder, name) for name in folders):
            if link.is_symlink():
                skipped.add("link to a folder", str(link))
        for path in (Path(folder, name) for name in sorted(names)):
            try:
                if not path.is_file():
                    raise Unusable("not a message")
                yield from _file(path, skipped)
            except Unusable as reason:
                skipped.add(reason, str(path))
            except OSError:
                skipped.add("cannot be opened", str(path))


def _file(path: Path, skipped: Skipped) -> Iterator[Message]:
    """Yield the messages of a table, a tar archive, an mbox or a single message's file."""
    if _TABLE.search(path.name):
        yield from _table(path, skipped)
        return
    with path.open("rb") as file:
        try:
            if _ARCHIVE.search(path.name):
                yield from _archive(file, str(path), skipped)
            else:
                yield from _plain(file, str(path), skipped)
        except _DAMAGED:
            raise UsageError(f"{path} is damaged or cut short. Fetch it again.") from None


def _archive(file: IO[bytes], place: str, skipped: Skipped) -> Iterator[Message]:
    """Yield the messages of each file in a tar archive."""
    with tarfile.open(fileobj=file) as archive:
        while member := archive.next():
            # It would otherwise remember every one, which takes hundreds of megabytes.
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isfile() and (inner := archive.extractfile(member)):
                yield from _plain(inner, f"{place}, {member.name}", skipped)
            elif not member.isdir():
                skipped.add("not a message", f"{place}, {member.name}")


def _plain(source: IO[bytes], place: str, skipped: Skipped) -> Iterator[Message]:
    """Yield the one message of a file, or each of an mbox. Either may be gzipped."""
    file = decompressed(source)
    first = file.readline(_FIRST_BYTES).removeprefix(codecs.BOM_UTF8)
    while first.isspace():
        first = file.readline(_FIRST_BYTES)
    found: Iterable[tuple[str, bytes]]
    if HEADER.match(first):
        found = [(place, first + _up_to_limit(file))]
    elif first.startswith(b"From "):
        found = ((f"{place}, message {n}", data) for n, data in enumerate(_mbox(file, place), 1))
    else:
        found = [(place, b"")]
    for where, data in found:
        try:
            if len(data) > LARGEST_MESSAGE:
                raise Unusable(f"over the limit of {LARGEST_MESSAGE >> 20} MiB")
            yield parsed(data)
        except Unusable as reason:
            skipped.add(reason, where)


def _up_to_limit(file: IO[bytes]) -> bytes:
    """Return the rest of a file, stopping just past `LARGEST_MESSAGE`."""
    # In blocks, as one read would set the whole limit aside for each message.
    blocks = iter(lambda: file.read(_SMALL_BLOCK), b"")
    return b"".join(islice(blocks, LARGEST_MESSAGE // _SMALL_BLOCK + 1))


def _mbox(file: IO[bytes], place: str) -> Iterator[bytes]:
    """Yield each message's bytes from an mbox.

    The standard `mailbox` module needs a path to seek in, so it cannot read a pipe or an archive.
    """
    rest = b""
    while block := file.read(max(_BLOCK, min(len(rest), LARGEST_MESSAGE - len(rest)))):
        *whole, rest = _FROM_LINE.split(rest + block)
        if len(rest) > LARGEST_MESSAGE:
            raise UsageError(
                f"{place} holds a message over the limit of {LARGEST_MESSAGE >> 20} MiB. Remove it."
            )
        yield from map(_unescaped, whole)
    yield _unescaped(rest)


def _unescaped(data: bytes) -> bytes:
    return _ESCAPED.sub(b"", data) if b">From " in data else data


def _table(path: Path, skipped: Skipped) -> Iterator[Message]:
    """Yield a message for each row of a table."""

    def broken(place: str) -> None:
        skipped.add("not valid JSON", f"{path}, {place}")

    has_mail = False
    for place, row in read_rows(path, (*COLUMNS, "message"), broken):
        has_mail = has_mail or "message" in row or row.keys() >= {"from", "body"}
        if not has_mail and row.keys().isdisjoint(COLUMNS):
            break
        try:
            yield _from_row(row)
        except Unusable as reason:
            skipped.add(reason, f"{path}, {place}")
    if not has_mail:
        raise Unusable("not a table of mail")


def _from_row(row: JsonObject) -> Message:
    """Return the message in a row, which holds it whole or has a column for each field."""
    if "body" not in row and (whole := row.get("message")):
        return parsed(whole if isinstance(whole, bytes) else str(whole).encode(errors="replace"))
    if (sent := seconds(row.get("date"))) is None:
        raise Unusable("unreadable date (write YYYY-MM-DD)" if row.get("date") else "no date")
    name, subject, body = (_text(row.get(key)) for key in ("message_id", "subject", "body"))
    people = row.get("from"), row.get("to"), row.get("cc"), row.get("bcc")
    return message_of(name, sent, *people, subject, body)


def _text(cell: object) -> str:
    """Return a table's cell as text."""
    # NaN, which differs from itself, is how pandas leaves a cell empty.
    if cell is None or cell != cell:
        return ""
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
