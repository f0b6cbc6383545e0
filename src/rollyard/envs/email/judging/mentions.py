"""The values in an answer that are of the kind that was asked for, each with its surroundings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from rollyard.envs.email.judging.matching import FILLER
from rollyard.envs.email.judging.places import REGION_AFTER
from rollyard.envs.email.judging.terms import WEEKDAYS, Term, located, plain, stem, terms

Kind: TypeAlias = Literal[
    "money", "count", "extension", "number", "date", "person", "firm", "city", "name"
]
Value: TypeAlias = tuple[str, ...]
"""The parts of a name; a date's year, month and day; or a number and its unit. Any may be empty."""

NAMES = ("person", "firm", "city", "name")
MARK = "§"
"""It stands for a mention in an outline."""

_CURRENCIES = ("$", "€", "£")
_NOT_A_COUNT = re.compile(
    r"\s*(?:%|percent|(?:(?!(?:per|in|from|by|via|see|as|and|but|after)\b)[a-z]+ )?"
    r"(?:e-?mails?|messages?|threads?|results?|search(?:es)?|times|minutes?|days?|weeks?|months?"
    r"|tickets?|figures|numbers|values|digits?|sources|hits)\b"
    r"|-digit)",
    re.I,
)
_AN_ID = re.compile(r"\b(?:e-?mail|message|msg|id|source|step|option)[ #]+$|\[$", re.I)
_CAPITALISED = re.compile(r"\b[A-Z][^\W\d_]+(?:(?:[ -]| [A-Z]\.? | & )[A-Z][^\W\d_]+)*")
_NO_NAMES = """
    yes no not ok okay sure note however although though while since because after before if unless
    unfortunately sorry either neither both maybe perhaps possibly originally initially previously
    earlier later old original previous draft re fwd subject sent dated sources evidence reference
    summary result update correction quick good great got hi hello thanks well actually specifically
    tbd tba tbc unknown unclear conclusion findings location details context finance hr office staff
    directory id hq utc anything nothing none one some other another january february march april
    may june july august september october november december
"""
_COMMON = FILLER | {*map(stem, (*_NO_NAMES.split(), *WEEKDAYS))}


@dataclass(frozen=True, slots=True)
class Known:
    """What is known of a question besides its answer. Only the synthetic mailbox has this."""

    kind: Kind
    names: Mapping[Kind, Sequence[str]]
    """Every person, firm and city that the mail may name."""
    project: str
    words: Sequence[str]
    """Those that an answer may use for what was asked."""
    in_thread: Sequence[str]
    """The values that the mail gave for it at any time, drafts included."""
    context: Sequence[str]
    """The people who wrote about it, the days on which they did, and the sizes of its changes."""
    year: int
    """That in which all the mail was sent. No answer falls in it."""


class Mention(NamedTuple):
    """One value that an answer names.

    `at` is its place in the outline. `background` marks one that is likely no answer.
    """

    value: Value
    at: int
    background: bool = False
    in_thread: bool = False
    unknown: bool = False
    """It is capitalised, but is none of the names that the mail has."""


class Outline(NamedTuple):
    """An answer in lower case, with `MARK` for each mention and a plain word for other values."""

    text: str
    kind: Kind
    mentions: list[Mention]


class _Span(NamedTuple):
    """A stretch of an answer's text, and the value that it spells."""

    start: int
    end: int
    value: Value | str
    """A text is the word that takes its place."""
    background: bool = False


def outline(question: str, answer: str, kind: Kind, known: Known | None) -> Outline:
    """Return the answer's outline, in which the values of one kind are the mentions."""
    text = cleaned(answer, known)
    spans = [*_known_names(text, kind, known)] if known else []
    spans += _numbers_and_dates(text, kind, known)
    if kind in NAMES:
        spans += _other_names(text, question, background=bool(known))
    taken: list[_Span] = []
    for span in spans:
        if all(span.end <= each.start or each.end <= span.start for each in taken):
            taken.append(span)
    asked = (
        [] if known else [each.value for each in _numbers_and_dates(plain(question), kind, None)]
    )
    context = [value_of(each) for each in known.context] if known else []
    thread = [value_of(each) for each in known.in_thread] if known else []
    written, mentions, end = "", [], 0
    for span in sorted(taken, key=lambda each: each.start):
        written, end = written + text[end : span.start].lower(), span.end
        if isinstance(value := span.value, str):
            written += value
            continue
        background = span.background or value in asked or any(same(value, v) for v in context)
        in_thread = any(same(value, each) for each in thread) and not (
            background and len(value) == 1
        )
        unknown = span.background and kind != "date"
        mentions.append(
            Mention(value, len(written), background and not in_thread, in_thread, unknown)
        )
        written += MARK
    return Outline(written + text[end:].lower(), kind, mentions)


def value_of(text: str) -> Value:
    """Return the value of a text that is one name, date or number."""
    found = terms(text)
    if dates := [each for each in found if each.kind == "date"]:
        return (*dates[0].text.split("-"),)
    if numbers := [each.text for each in found if each.kind == "number"]:
        return numbers[0], next((each.text for each in found if each.kind == "unit"), "")
    return (*(each.text for each in found if len(each.text) > 1 and not _is_title(each)),)


def same(one: Value, other: Value) -> bool:
    """Return whether two values agree in every part that both have."""
    if len(one) != len(other):
        shorter, longer = sorted((one, other), key=len)
        return len(shorter) == 1 and shorter[0] in longer
    return all(a == b or not a or not b for a, b in zip(one, other, strict=True))


def _is_title(term: Term) -> bool:
    return term.text in ("mr", "mrs", "ms", "dr", "inc", "ltd", "llc", "corp", "co", "the")


def cleaned(answer: str, known: Known | None = None) -> str:
    """Return an answer without its markup, message ids, addresses and abbreviations."""
    text = plain(answer).replace(MARK, " ")
    text = re.sub(r"(?<![\w.+-])<?[\w.+-]++@[\w-]+(?:\.[\w-]+)*>?", "sender", text)
    text = re.sub(r"(?m)^[ \t]*(?:[-*•>#]+|\d[.)])[ \t]+", "", text)
    text = re.sub(r'[*`"\\]|(?<![^\W_])_+|_+(?![^\W_])|</?[a-z]+>', "", text)
    text = re.sub(
        r"(?i)\b(ext|approx|vs|mr|mrs|ms|dr|inc|ltd|corp|no(?=\. \d))\.(?= ?\w)", r"\1 ", text
    )
    text = re.sub(r"(?i)\b(?:i\.e|e\.g)\.", "", text)
    text = re.sub(r"(?i)\bcan't|\bcannot|\bcant\b", "can not", text)
    text = re.sub(r"(?i)n't\b|(?<=\bdo)nt\b", " not", re.sub(r"(?i)\bwon't", "will not", text))
    text = re.sub(r"(?i)\b(it|that|there|he|she|who)'s\b", r"\1 is", text)
    text = re.sub(r"\s*(?:-+>|=>|→)\s*", " → ", text)
    text = re.sub(r"\s*(?:—|--| [-–] )\s*", " — ", text)
    if known:
        text = re.sub(rf"(?i)\b{known.project}\b", "project", text)
    return re.sub(r"[^\S\n]+", " ", re.sub(r":\s*\n\s*", ": ", text)).strip()


def _known_names(text: str, kind: Kind, known: Known) -> Iterator[_Span]:
    """Yield whole names first, and then parts of names."""
    parts: list[_Span] = []
    lower = text.lower()
    for sort, names in known.names.items():
        for name in names:
            first, _, last = name.partition(" ")
            if first.lower() not in lower:
                continue
            whole = rf"{first}(?: [a-z]\.?)? {last}|{last}, {first}" if last else first
            for found in re.finditer(rf"(?i)\b(?:{whole})\b", text):
                region = REGION_AFTER.match(text, found.end()) if sort == "city" else None
                end = (region or found).end()
                yield _Span(found.start(), end, value_of(name) if sort == kind else "someone")
            for found in re.finditer(rf"\b{first}\b(?! [A-Z][a-z])", text):
                parts.append(_Span(*found.span(), value_of(first) if sort == kind else "someone"))
    yield from parts


def _other_names(text: str, question: str, background: bool) -> Iterator[_Span]:
    """Yield each run of capitalised words that are neither common nor the question's."""
    usual = _COMMON | {each.text for each in terms(question)}
    for found in _CAPITALISED.finditer(text):
        words = [
            each for each in re.finditer(r"\S+", found[0]) if stem(each[0].lower()) not in usual
        ]
        if not words:
            continue
        start, end = found.start() + words[0].start(), found.start() + words[-1].end()
        opens = text[:start].rstrip(" (")[-1:] in ".!?\n" and " " not in text[start:end]
        goes_on = re.match(r"[:!]| (?!(?:or|and|is|was|will|has)\b)[a-z]", text[end:])
        if opens and (text[start:end].endswith("ly") or (goes_on and text[end:] != "!")):
            continue
        region = REGION_AFTER.match(text, end)
        yield _Span(start, region.end() if region else end, value_of(text[start:end]), background)


def _numbers_and_dates(text: str, kind: Kind, known: Known | None) -> Iterator[_Span]:
    found = [*located(text)]
    for at, (place, term) in enumerate(found):
        start, end = place.span()
        if term.kind == "date":
            value = (*term.text.split("-"),)
            day = re.search(rf"(?i)\b(?:{'|'.join(WEEKDAYS)}),? (?:the )?$", text[:start])
            of_the_mail = bool(known and value[0] == str(known.year))
            yield _Span(
                day.start() if day else start, end, value if kind == "date" else "date", of_the_mail
            )
        elif term.kind == "time":
            yield _Span(start, end, "time")
        elif term.kind == "number":
            unit, start, end = _with_unit(text, found, at)
            if _may_answer(kind, term.text, unit, place):
                yield _Span(start, end, (term.text, "$" if "$" in place[0] else unit))


def _with_unit(text: str, found: list[tuple[re.Match[str], Term]], at: int) -> tuple[str, int, int]:
    """Return the unit of the number at an index, and the span of the two together."""
    start, end = found[at][0].span()
    for place, term in found[max(at - 1, 0) : at]:
        if term.text in _CURRENCIES and text[place.end() : start] in ("", " "):
            return term.text, place.start(), end
    for place, term in found[at + 1 : at + 2]:
        starts_another = place[0] in _CURRENCIES and text[place.end() : place.end() + 1].isdigit()
        if (
            term.kind == "unit"
            and text[end : place.start()] in ("", " ", "-")
            and not starts_another
        ):
            return term.text, start, place.end()
    return "", start, end


def _may_answer(kind: Kind, number: str, unit: str, place: re.Match[str]) -> bool:
    """Return whether a number could be of the kind, and is no year, id or count of emails."""
    before, after = place.string[: place.start()], place.string[place.end() :]
    if unit:
        return kind == "number" or (kind == "money" and unit in _CURRENCIES)
    if kind == "date":
        # The `5` of `March 4 or 5`.
        listed = re.search(r"\d(?:st|nd|rd|th)?(?:, | or (?:the )?| ?[-–/] ?)$", before)
        return bool(listed) and len(number) < 3
    a_year = re.fullmatch(r"(?:19|20)\d\d", place[0])
    an_id = _AN_ID.search(before) and len(number) not in (2, 4, 6)
    if an_id or _NOT_A_COUNT.match(after) or place[0].lower() == "one":
        return False
    size = abs(float(number))
    match kind:
        case "money":
            return size >= 10_000 and not re.fullmatch(r"\d\d(?!000)\d{3}", place[0])
        case "count":
            aside = place[0].lower() in ("zero", "two", "three")
            return size < 1000 and not (aside or place[0].endswith(("st", "nd", "rd", "th")))
        case "extension":
            return 100 <= size < 10_000 and not a_year
    return kind == "number" and not (a_year and re.search(r"\b(?:in|of|for) $", before))
