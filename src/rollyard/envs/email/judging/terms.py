"""Text as the terms that it states, each spelled one way: dates, times, numbers, units, words."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple


class Term(NamedTuple):
    """One normalized token. A date is `year-month-day`, less the parts that were not given."""

    kind: Literal["date", "time", "number", "unit", "word", "name"]
    text: str


def _table(text: str) -> dict[str, str]:
    """Return a mapping from each word of a line to the line's first."""
    return {word: line.split()[0] for line in text.splitlines() for word in line.split()}


WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SHORT_DAYS = {day[:size]: day for day in WEEKDAYS for size in (3, 4, 5)}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: n for n, word in enumerate(_ONES.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
_MARKS = str.maketrans("\u2018\u2019\u201c\u201d−\u2011", "''\"\"--")
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SUFFIXES = {"k": 10**3, "m": 10**6, "mm": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}
_UNITS = _table("""
    $ usd dollar dollars
    € eur euro euros
    £ gbp
    ¢ cent cents
    % percent pct
    minute minutes min mins
    hour hours hr hrs
    day days
    week weeks
    month months
    year years yr yrs
""")

_NTH = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
    thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_ORDINALS = {word: n for n, word in enumerate(_NTH.split(), 1)} | {"thirtieth": 30}

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?\b(?![:,.]\d\d\d?\b)"
_YEAR = r"(?:19|20)\d\d\b"
_ORDINAL = rf"(?:(twenty|thirty)[ -])?({'|'.join(_ORDINALS)})\b"
_SPELLED_DAY = re.compile(rf"\b(?:({_MONTH} (?:the )?){_ORDINAL}|{_ORDINAL}(?= of {_MONTH}))", re.I)
_SPELLED = "|".join((*_SMALL, *_SCALES))
_TERM = re.compile(
    rf"""(?P<address>(?<![\w.'-])[\w.'-]++@[\w.-]+)
    |(?P<phone>(?:\(\d{{3}}\)\s?|\b\d{{3}}[-./\s])\d{{3}}[-.\s]\d{{4}}\b)
    |(?P<iso>\b{_YEAR}[-/.]\d\d?[-/.]\d\d?(?!\d)(?:T(?=\d))?)
    |(?P<slashed>\b\d\d?/\d\d?(?:/(?:\d\d){{1,2}})?\b|\b\d\d?[-.]\d\d?[-.]{_YEAR})
    |(?P<named>\b(?:{_MONTH}\s*(?:the\s)?{_DAY}|{_DAY}[\s-]*(?:of\s)?{_MONTH})
        (?:[,\s-]+(?:of\s|in\s)?{_YEAR})?
        |\b{_MONTH},?\s*(?:of\s)?{_YEAR})
    |(?P<time>\d\d?(?::\d\d){{0,2}}\s?[ap]\.?m\b|\d\d?(?::\d\d){{1,2}}\b|\bnoon\b|\bmidnight\b)
    |(?P<number>(?:(?<![\w.%)])-\$?)?(?:\d{{1,3}}(?:,\d\d\d)+(?:\.\d+)?|\d+(?:\.\d+)?|(?<!\w)\.\d+)
        (?:(?:k|mm?|mn|bn?|st|nd|rd|th)\b|\s(?:{"|".join(_SCALES)}|mm|bn)\b)?)
    |(?P<spelled>\b(?:{_SPELLED})\b(?:(?:(?<=hundred)\sand|(?<=thousand)\sand)?[\s-](?:{_SPELLED})\b)*)
    |(?P<word>[^\W\d_]+(?:'[^\W\d_]+)*|[$€£¢%])""",
    re.I | re.X,
)


def terms(text: str) -> list[Term]:
    """Return a text's terms. A word is a `name` if it has a capital in mid-sentence."""
    return [term for _, term in located(plain(text))]


def located(text: str) -> Iterator[tuple[re.Match[str], Term]]:
    """Yield each term of a `plain` text with its place."""
    return ((found, term) for found in _TERM.finditer(text) for term in _terms(found))


def plain(text: str) -> str:
    """Return a text without accents, curly quotes, or the rarer ways to write numbers and days."""
    apart = unicodedata.normalize("NFKD", text.translate(_MARKS))
    text = "".join(each for each in apart if not unicodedata.combining(each))
    text = re.sub(r"(?<=\d)[ '](?=000\b)", ",", text)
    text = re.sub(r"(?<=\w)(,? )'([0-3]\d)\b(?!')", r"\g<1>20\2", text)
    return _SPELLED_DAY.sub(_in_digits, text)


def _in_digits(day: re.Match[str]) -> str:
    tens, nth = (day[2], day[3]) if day[1] else (day[4], day[5])
    return f"{day[1] or ''}{_SMALL.get((tens or '').lower(), 0) + _ORDINALS.get(nth.lower(), 0)}"


def _terms(found: re.Match[str]) -> Iterator[Term]:
    text = found[0].casefold()
    match found.lastgroup:
        case "address":
            # `ana.ruiz@` names Ana Ruiz. A domain, like a unit, may be left out but not changed.
            mailbox, _, domain = text.partition("@")
            yield Term("unit", domain.rstrip("."))
            yield from (Term("name", stem(each)) for each in re.findall(r"[^\W_]+", mailbox))
        case "phone":
            yield Term("number", re.sub(r"\D", "", text))
        case "iso" | "slashed" | "named":
            yield Term("date", _date(text, found.lastgroup))
        case "time":
            yield Term("time", _time(text))
        case "number":
            digits = Decimal(re.sub(r"[^\d.-]", "", text))
            suffix = re.sub(r"[\W\d]", "", text)
            number = digits * (_SCALES.get(suffix) or _SUFFIXES.get(suffix, 1))
            yield Term("number", f"{number.normalize():f}")
        case "spelled":
            yield from (Term("number", str(each)) for each in _spelled(re.findall(r"\w+", text)))
        case _ if text in _UNITS:
            yield Term("unit", _UNITS[text])
        case _:
            opens = found.string[: found.start()].rstrip()[-1:] in ".!?"
            word = "not" if text.endswith("n't") or text == "cannot" else text.removesuffix("'s")
            word = _SHORT_DAYS.get(word, word) if found[0][0].isupper() else word
            yield Term("name" if found[0][0].isupper() and not opens else "word", stem(word))


def stem(word: str) -> str:
    """Return a word's stem, so that `approved` meets `approves`. Jan stays apart from Jane."""
    return re.sub(r"(?<=\w{4})(?:ing|ed|es|e|(?<!s)s)$", "", word.replace("'", ""))


def _date(text: str, form: str) -> str:
    numbers = [*map(int, re.findall(r"\d+", text))]
    year: int | None
    day: int | None
    if form == "iso":
        year, month, day = numbers
    elif form == "slashed":
        month, day, year = numbers[0], numbers[1], numbers[2] if numbers[2:] else None
        if month > 12 or "." in text:
            month, day = day, month
        if year is not None and year < 100:
            year += 1900 if year > 68 else 2000
    else:
        month = (
            next(number for number, name in enumerate(_MONTHS, 1) if name in text)
            if text.isascii()
            else 0
        )
        year = next((each for each in numbers if each > 31), None)
        day = next((each for each in numbers if each <= 31), None)
    return f"{year or ''}-{month}-{day or ''}"


def _time(text: str) -> str:
    if not (numbers := [*map(int, re.findall(r"\d+", text))]):
        return "12:0" if text == "noon" else "0:0"
    hour, minute = (*numbers, 0)[:2]
    return f"{hour % 12 + 12 * ('p' in text) if 'm' in text else hour}:{minute}"


def _spelled(words: list[str]) -> Iterator[int]:
    """Yield the numbers that words spell: `twenty one` is one number, and `one two` is two."""
    total, group, room = 0, 0, 100
    for word in words:
        if word in _SMALL:
            if _SMALL[word] >= room:
                yield total + group
                total = group = 0
            group += _SMALL[word]
            room = 10 if _SMALL[word] >= 20 else 0
        elif word == "hundred":
            group, room = 100 * (group or 1), 100
        elif word in _SCALES:
            total, group, room = total + (group or 1) * _SCALES[word], 0, 100
    yield total + group
