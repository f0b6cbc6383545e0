"""Whether an answer states what a reference of any shape does, term by term, and nothing else."""

import re
from collections.abc import Iterable
from itertools import count

from rollyard.envs.email.judging.terms import WEEKDAYS, Term, stem, terms

_SHORT, _SHARE = 4, 2 / 3
"""A reference of up to `_SHORT` words is needed whole, and a longer one to this share."""
_VALUES = ("date", "time", "number")
_STOP_WORDS = """
    a an the this that these those it its he she they them his her their i me my we us our you your
    is are was were be been being am has have had do does did will would shall should can could
    of in on at to for from by with as about per into and or but so also then there here which who
    what when where how why now currently still just only latest new final according based email
    mail message says said say states stated answer named called name held take takes taking place
    located set scheduled planned chosen picked confirmed agreed updated moved changed lead leads
    led leading run runs running charge project team person company city mr mrs ms dr prof inc ltd
    llc corp co see source approximately around roughly believe think appears seems looks
    like likely probably apparently indicates shows suggests mentions mentioned notes noted found
    thread inbox correspondence recent most current total amount figure number date time exactly
    it'll i'm i'd we're they're we'll they'll
"""
FILLER = frozenset(map(stem, _STOP_WORDS.split()))
_DENIALS = frozenset(map(stem, ("no", "not", "never", "neither", "nor", "none")))
_CHANGING = """
    than except anything over under above below least half twice double triple quarter plus minus
    times after before following preceding prior near outside
"""
_BOUNDS = frozenset(map(stem, _CHANGING.split()))
"""Words that make another value out of the reference's."""
_DAYS = frozenset(map(stem, (*WEEKDAYS, "today", "tomorrow", "yesterday", "tonight")))
_YES_OR_NO = re.compile(r"\W*(yes|no)\s*(?:[,.;:!-]|$)", re.I)
_CITATION = re.compile(r"<((?=[^<>\s@]*\d)[^<>\s@]*@[^<>\s]*)>")
"""A message's id has a digit before its `@`, and a person's address seldom has."""
_CHOICE = re.compile(r"(?:\w+,\s)*\w+,?\sor\s(?:(?:in|on|at|by|the)\s)?\w+", re.I)


def matches(question: str, reference: str, answer: str) -> bool:
    """Return whether the answer has the reference's terms, and no term that could be a rival."""
    uncited = _CITATION.sub(lambda cited: cited[0] if cited[1] in reference else " ", answer)
    wanted, given = terms(reference), terms(uncited)
    if not wanted:
        return reference == answer.strip()
    if [each.text for each in wanted] == [each.text for each in given]:
        return True
    polar = _YES_OR_NO.match(reference)
    asked = terms(question) if polar else _harmless(question, wanted)
    known = [*wanted, *asked]
    if any(not _among(each, known) for each in _values(given)):
        return False
    added = _words(given) - _words(known)
    if "or" in _words(given) - _words(wanted) or added & _BOUNDS:
        return False
    if polar:
        agrees = polar[1].lower()
        return _words(given) & {"yes", "no"} == {agrees} and not (
            agrees == "yes" and added & _DENIALS
        )
    if added & _DENIALS:
        return False
    units = [{each.text for each in side if each.kind == "unit"} for side in (wanted, given, known)]
    if units[0] and units[1] and (units[0].isdisjoint(units[1]) or units[1] - units[2]):
        return False
    return _states(wanted, given, asked)


def _harmless(question: str, wanted: list[Term]) -> list[Term]:
    """Return the terms of the question that an answer may repeat: few, if it offers choices."""
    asked = terms(question)
    holds_it = _words(wanted) - FILLER <= _words(asked) and all(
        _among(each, asked) for each in _values(wanted)
    )
    if not (holds_it or "or" in _words(asked)):
        return asked
    choices = {each.text for each in terms(" ".join(_CHOICE.findall(question)))}
    shared = _words(wanted) - choices
    return [each for each in asked if each.text in shared]


def _states(wanted: list[Term], given: list[Term], asked: list[Term]) -> bool:
    """Return whether the answer has enough of the reference's values and words."""
    # Where a letter is a label, as in `Room B`, `a` and `i` are no fillers.
    filler = FILLER - {"a", "i"} if _is_letter(wanted[-1]) else FILLER
    values = [each for each in _values(wanted) if not _among(each, asked)]
    words, said = _words(wanted) - filler - _words(asked), _words(given)
    if not values and not words:
        values, words = _values(wanted), _words(wanted) - filler or _words(wanted)
    # In the reference's order, as `from 20 to 10` is not `from 10 to 20`.
    numbers = iter(given)
    if not all(
        each in numbers if each.kind == "number" else _among(each, given)
        for each in dict.fromkeys(values)
    ):
        return False
    if words & _DENIALS and not said & _DENIALS:
        return False
    names = words & {each.text for each in wanted if each.kind == "name"} - _DAYS
    strays = _words(_without_initials(given, words)) - _words(wanted) - _words(asked) - filler
    short = len(words) <= _SHORT and len(wanted) <= 2 * _SHORT
    stray_names = strays & {each.text for each in given if each.kind == "name"}
    if not (words & _DAYS <= said or any(each.kind == "date" for each in values)):
        return False
    if values and not names:
        # Words beside a value may be left out, but not exchanged for others.
        return not words or not (strays if short else stray_names)
    if short:
        return words <= said and not strays
    covered = names <= said if names else len(words & said) >= _SHARE * len(words)
    return covered and not stray_names and len(strays) <= len(words & said) // 2


def _without_initials(given: list[Term], name: set[str]) -> list[Term]:
    """Return the terms, less any letter between two words of the name."""
    inner = zip(count(1), given, given[1:], given[2:], strict=False)
    initials = {
        at for at, one, each, two in inner if _is_letter(each) and {one.text, two.text} <= name
    }
    return [each for at, each in enumerate(given) if at not in initials]


def _is_letter(term: Term) -> bool:
    return len(term.text) == 1 and term.text.isalpha()


def _values(found: Iterable[Term]) -> list[Term]:
    return [each for each in found if each.kind in _VALUES]


def _words(found: Iterable[Term]) -> set[str]:
    return {each.text for each in found if each.kind in ("word", "name")}


def _among(value: Term, others: list[Term]) -> bool:
    return any(each.kind == value.kind and _same(value, each) for each in others)


def _same(one: Term, other: Term) -> bool:
    """People leave out the year."""
    if one.kind == "date" and "-" in (one.text[0], other.text[0]):
        return one.text.partition("-")[2] == other.text.partition("-")[2]
    return one.text == other.text
