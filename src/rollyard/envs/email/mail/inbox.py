"""Searching and reading one person's mail. All that an agent is shown comes through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rollyard.envs.email.mail.index import MailIndex
from rollyard.envs.email.mail.message import Message, addresses, message_id
from rollyard.util.text import encodable

_SNIPPET_WORDS, _MOST_NAMESAKES = 12, 3
# Only its sender knows all whom a message was blind-copied to.
_BCC = "CASE WHEN sender = ?1 THEN bcc WHEN instr(' '||bcc||' ', ' '||?1||' ') THEN ?1 ELSE '' END"


class Hit(NamedTuple):
    """One result of a search."""

    number: int
    id: str
    sent: int
    sender: str
    subject: str
    snippet: str


@dataclass(frozen=True, slots=True)
class Inbox:
    """The mail that one address sent or received before a given time."""

    index: MailIndex
    address: str
    until: int
    """The first second whose mail is out of sight."""

    def search(
        self,
        keywords: Sequence[str],
        sender: str = "",
        recipient: str = "",
        since: int | None = None,
        before: int | None = None,
        most: int = 10,
    ) -> list[Hit]:
        """Return the matching messages, newest first.

        A ranking by relevance would weigh words by mail that is out of sight.
        """
        values: list[object] = [self.address]

        def bound(value: object) -> str:
            values.append(value)
            return f"?{len(values)}"

        last = self._last_before(self.until if before is None else min(before, self.until))
        span = f"BETWEEN {0 if since is None else self._last_before(since) + 1} AND {last}"
        texts = [*filter(None, map(_text, keywords))]
        phrases = [text.replace('"', '""') for text in texts if any(map(str.isalnum, text))]
        # FTS5 sees only words, so a keyword such as `*` is looked for in the text itself.
        tests = [
            f"instr(m.subject || ' ' || m.body, {bound(text)})"
            for text in texts
            if not any(map(str.isalnum, text))
        ]
        for field, wanted in (("sender", sender), (f"to_||' '||cc||' '||{_BCC}", recipient)):
            tests += [f"instr(' '||{field}||' ', {bound(piece)})" for piece in _pieces(wanted)]
        columns, rest = (
            "m.number, id, sent, sender, m.subject",
            " AND ".join(["?1 NOT NULL", *tests]),
        )
        if not phrases:
            query = (
                f"SELECT {columns}, substr(body, 1, {8 * _SNIPPET_WORDS})"
                " FROM deliveries d CROSS JOIN main.messages m ON m.number = d.number"
                f" WHERE inbox = ?1 AND d.number {span} AND {rest}"
                f" ORDER BY d.number DESC LIMIT {most:d}"
            )
            return [*map(Hit._make, self.index.rows(query, values))]
        match = bound(" AND ".join(f'"{phrase}"' for phrase in phrases))
        with self.index.words_of(self.address) as words:
            query = (
                f"SELECT {columns}, snippet({words}, 1, '', '', '...', {_SNIPPET_WORDS})"
                f" FROM {words} CROSS JOIN main.messages m ON m.number = {words}.rowid"
                f" WHERE {words} MATCH {match} AND {words}.rowid {span} AND {rest}"
                f" ORDER BY {words}.rowid DESC LIMIT {most:d}"
            )
            return [*map(Hit._make, self.index.rows(query, values))]

    def read(self, name: str) -> dict[int, Message]:
        """Return the visible messages with that id, by number. A mailer may reuse an id."""
        rows = self.index.rows(
            f"SELECT number, m.id, sent, sender, to_, cc, {_BCC}, subject, body FROM ids"
            " CROSS JOIN deliveries USING (number) CROSS JOIN main.messages m USING (number)"
            " WHERE inbox = ?1 AND ids.id = ?2 AND sent < ?3"
            f" ORDER BY number DESC LIMIT {_MOST_NAMESAKES}",
            (self.address, message_id(name), self.until),
        )
        return {number: _message(*fields) for number, *fields in rows}

    def _last_before(self, moment: int) -> int:
        """Return the number of the last message sent before that time, or 0."""
        query = "SELECT number FROM main.messages WHERE sent < ? ORDER BY sent DESC, 1 DESC LIMIT 1"
        return next((number for [number] in self.index.rows(query, (moment,))), 0)


def _message(
    name: str, sent: int, sender: str, to: str, cc: str, bcc: str, subject: str, body: str
) -> Message:
    """Return a row of the index as a message."""
    lists = (*to.split(),), (*cc.split(),), (*bcc.split(),)
    return Message(name, sent, sender, *lists, subject, body)


def _text(given: str) -> str:
    return encodable(given).replace("\0", " ").strip()


def _pieces(wanted: str) -> list[str]:
    """Return the strings that an address field must contain.

    A whole address must match whole. Anything else is taken for parts of one, as a name is.
    """
    return [f" {each} " for each in addresses(wanted)] or _text(wanted).lower().split()
