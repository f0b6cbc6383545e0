"""Parsing and showing the dates of mail and tables. One that names no zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from email.utils import parsedate_tz

DAY = 86_400

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_COUNT = re.compile(r"(\d{9,19})(?:\.\d*)?")
_CLOCK = re.compile(r"\d:\d\d")
_HALF_DAY = re.compile(r"\b(\d\d?)(:\d\d(?::\d\d)?) ?([ap])m\b", re.I)


def seconds(value: object) -> int | None:
    """Return a date as seconds since 1970.

    It is None for what is no date, or could be either of two, as 01/02/2001 could.
    """
    with suppress(ValueError, OverflowError, IndexError):
        moment = value if isinstance(value, datetime) else _read(str(value).strip())
        if moment:
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
            return (moment - _EPOCH) // timedelta(seconds=1)
    return None


def day_of(sent: int) -> date:
    """Return the UTC day of a time in seconds since 1970."""
    return (_EPOCH + timedelta(seconds=sent)).date()


def minute_of(sent: int) -> str:
    """Return a time in seconds since 1970 as `YYYY-MM-DD HH:MM`, in UTC."""
    return (_EPOCH + timedelta(seconds=sent)).isoformat(" ")[:16]


def _read(text: str) -> datetime | None:
    """Parse a Unix time, a date with the year first, or a date as mail headers write it."""
    text = _HALF_DAY.sub(_whole_day, text) if text[-1:] in "Mm" or "M " in text else text
    if count := _COUNT.fullmatch(text):
        # Seconds, or thousandths of them and so on, as pandas and Arrow write dates.
        number = int(count[1])
        while number >= 10**11:
            number //= 1000
        return _EPOCH + timedelta(seconds=number)
    if found := _YEAR_FIRST.match(text):
        clock = re.sub(r"^ (?=\d:)", " 0", text[found.end() :]).removesuffix(" UTC")
        day = date(int(found[1]), int(found[2]), int(found[3]))
        return datetime.fromisoformat(f"{day}{re.sub(r' (?=[+-])', '', clock)}")
    if text.isdigit():
        return datetime.fromisoformat(text)
    if not _CLOCK.search(text):
        text = f"{text.replace('-', ' ')} 00:00"
    if parts := parsedate_tz(text):
        year, month, day_number, hour, minute, second = parts[:6]
        local = datetime(year, month, day_number, hour, minute, min(second, 59), tzinfo=UTC)
        return local - timedelta(seconds=parts[9] or 0)
    return None


def _whole_day(clock: re.Match[str]) -> str:
    """Return a 12-hour time as a 24-hour one."""
    return f"{int(clock[1]) % 12 + 12 * (clock[3].lower() == 'p'):02}{clock[2]}"
