"""The default judge. A right answer commits to what the reference states, and offers no rival."""

import re

from rollyard.envs.email.judging import Verdict
from rollyard.envs.email.judging.claims import Claim, claim
from rollyard.envs.email.judging.doubt import disowns, doubts, says_it_does_not_know
from rollyard.envs.email.judging.matching import FILLER, matches
from rollyard.envs.email.judging.mentions import (
    Kind,
    Known,
    Value,
    outline,
    same,
    value_of,
)
from rollyard.envs.email.judging.roles import Role, uses
from rollyard.envs.email.judging.terms import plain, stem, terms

_MOST_MENTIONS = 40
"""An answer that names more values of the kind than this is a list."""
_A_NAME = re.compile(r"(?:[A-Z][a-z]+[ -]?){1,4}")
_USUAL_WORD = re.compile(
    r"not|instead|rather|because|since|(?:al)?though|after|won|took|if|hosts|supplies|\w+"
    r"(?:ed|ly|ing)"
)


def verdict(question: str, reference: str, answer: str, known: Known | None = None) -> Verdict:
    """Return the verdict on an answer. `reference` is empty if the mail holds none."""
    if known:
        return _by_claim(question, reference, answer, known.kind, known)
    kind = _kind_of(question, reference)
    by_claim = _by_claim(question, reference, answer, kind, None) if kind else None
    if by_claim and by_claim != "wrong":
        return by_claim
    unsure = not kind and doubts(question, answer)
    # A reference may itself tell of something that was not found.
    if unsure and not (reference and doubts(question, reference) and terms(answer)):
        return "abstained"
    if (
        reference
        and matches(question, reference, answer)
        and not _is_set_aside(question, answer, kind)
    ):
        return "right"
    return "abstained" if unsure else "wrong"


def _by_claim(
    question: str, reference: str, answer: str, kind: Kind, known: Known | None
) -> Verdict:
    """Return the verdict where one name, date or number was asked for."""
    asked = (each for each in re.findall(r"\w+", question.lower()) if stem(each) not in FILLER)
    topic = known.words if known else [*asked]
    written = outline(question, answer, kind, known)
    if len(written.mentions) > _MOST_MENTIONS:
        return "wrong"
    used = uses(written, topic)
    if (claimed := claim(written, used)) is None:
        refuted = any(each.role <= Role.REPLACED for each in used)
        return (
            "abstained"
            if says_it_does_not_know(written.text, (bool(known) or kind != "name") and not refuted)
            else "wrong"
        )
    if claimed.hedged:
        return "wrong"
    if disowns(written.text, claimed, topic):
        return "abstained"
    if claimed.listed or not reference or not (known or _ends_there(claimed, kind)):
        return "wrong"
    return "right" if _is_whole(claimed.value, value_of(reference)) else "wrong"


def _is_whole(given: Value, wanted: Value) -> bool:
    """Return whether a value is the reference's. Only a year or a unit may be left out."""
    return (
        len(given) == len(wanted)
        and same(given, wanted)
        and all(
            part or not needed or (at, len(wanted)) in ((0, 3), (1, 2))
            for at, (part, needed) in enumerate(zip(given, wanted, strict=True))
        )
    )


def _ends_there(claimed: Claim, kind: Kind) -> bool:
    """Return whether a value is not followed by a second unit, or by a name in lower case."""
    if not (word := re.match(r",? (?:or )?([a-z]+)", claimed.use.after)):
        return True
    if kind != "name":
        return all(each.kind != "unit" for each in terms(word[1]))
    return stem(word[1]) in FILLER or bool(_USUAL_WORD.fullmatch(word[1]))


def _kind_of(question: str, reference: str) -> Kind | None:
    """Return the kind of a reference that is one value, unless the question offers choices."""
    found = terms(reference)
    kinds = [each.kind for each in found if each.kind != "unit"]
    asked = {each.text for each in terms(question)}
    if "or" in asked or any(each.text in asked for each in found if each.kind != "unit"):
        return None
    if kinds in (["date"], ["number"]):
        return "date" if kinds == ["date"] else "number"
    is_name = _A_NAME.fullmatch(plain(reference)) and found[0].text not in ("yes", "no")
    return "name" if is_name else None


def _is_set_aside(question: str, answer: str, kind: Kind | None) -> bool:
    """Return whether each value that the answer names is denied, replaced or made into another."""
    used = uses(outline(question, answer, kind, None), ()) if kind else []
    return bool(used) and all(each.role <= Role.REPLACED for each in used)
