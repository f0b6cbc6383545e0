"""The one value that an answer commits to, if it commits to one.

The reference plays no part in this, so no wording can be right for two different values.
"""

import re
from typing import NamedTuple

from rollyard.envs.email.judging.mentions import MARK, Outline, Value, same
from rollyard.envs.email.judging.roles import CHANGE, DRAFT, MAIL, OLD, Role, Use

_DISCOUNTED = re.compile(
    rf"{OLD}|{DRAFT}|\b(?:no longer|irrelevant|unrelated|not (?:the|relevant|agreed|approved))\b"
)
_ORDERED = re.compile(
    rf"{CHANGE}|{DRAFT}|(?!forward|fwd){OLD}|\b(?:supersed|replac|out of date|predat|newer|later"
    r"|latest|recent|before|until|mistake|error|typo|retract|no longer|anymore|in the end)"
)
_REPORTED = re.compile(
    rf"{MAIL}|\b(?:wrote|said|says|gave|gives|told|lists?|mentions?|shows?|someone \w+ed)\b"
)
_BUT = re.compile(r"\b(?:but|however|although|though|while|whereas|yet|and)\b")
_UNCHANGED = re.compile(
    rf"\b(?:no|not|nothing|never)\b[^.;]*(?:{CHANGE}|since|later)|unchanged|\bstill\b|\bstands\b"
    rf"|\bremains\b|{OLD} {MAIL}|{DRAFT}|\b(?:forward\w*|fwd)\b"
)
_LISTED = re.compile(r"(?: \w+)? ?(?:[,/&|–-]|,? and|,? vs|,? versus)? ?(?:ext |extension |x|in )?")
_OR = re.compile(r"\bor\b,?(?: [\w']+,?){0,7}[ (]*x?$|/ ?x?$")
_MAYBE = re.compile(
    r"\b(?:maybe|perhaps|possibly|potentially|alternative\w*|otherwise|unless|if not|failing that"
    r"|chance|possib\w+|try|second guess|backup|fallback|rule out|if (?:that|it|this) (?:\w+ )?"
    r"(?:not|fails)"
    r"|(?:could|might|may|can)(?: \w+){0,3} (?:be|have|mean|go)"
    r"(?! reached| seen| heard| noticed| think| ignored))\b"
)
_MAYBE_AFTER = re.compile(
    r"(?: \w+)? (?:(?:is|are|seems|remains)(?: \w+){0,2} "
    r"(?:possib\w+|candidates?|plausible|options?|likely|contenders?)|(?:could|might|may)"
    r"(?: \w+){0,2} (?:be(?! outdated| stale)|apply|work|hold|stand|lead))\b"
)
_ALSO = re.compile(r"\b(?:another|different|other|also|elsewhere|some|as well|both)\b")
_UNDECIDED = re.compile(
    r"\b(?:not|no way|unable|unclear|unsure|uncertain|hard|difficult|impossible)\b[^.;]{0,30}"
    r"\b(?:which(?! hotel| venue| is why)|whether|between|decide|choose|pick|narrow|reconcile)\b"
    r"|\bdepend(?:s|ing)\b|\bone of (?:the two|the following|these|those|them|two|three|§)"
    r"|\byour pick"
    r"|\beither (?:one|could|might|may|is|of|way it)|\b(?:be|is) (?:either|any)\b|\bambiguous"
    r"|\btoss-up"
    r"|\b(?:candidates|possibilities|torn|coin|equally|hard to (?:say|tell)|one or the other)\b"
    r"|\bpossible (?:answers|values)|\bboth (?:are|seem|look|remain) (?:possible|plausible|valid)"
)
_CONFLICT = re.compile(r"\b(?:conflict\w*|disagree\w*|inconsistent|contradictory)\b")
_OR_ELSE = re.compile(
    r"(?: \w+)?,? \(?or (?:\w+ )?(?:else\w*|some\w+|another|other|thereabouts|nearby|the "
    r"(?:day|week)|one of)"
)


class Claim(NamedTuple):
    """The value that an answer puts forward.

    `hedged` says that a rival is offered too, and `listed` that another value only stands by.
    """

    value: Value
    use: Use
    hedged: bool
    listed: bool
    alone: bool
    """No other value that could be the answer is mentioned at all."""


def claim(outline: Outline, uses: list[Use]) -> Claim | None:
    """Return what the answer puts forward, or None if it puts no value forward."""
    candidates = [each for each in uses if _is_candidate(each, uses, outline.text)]
    if not candidates:
        return None
    chosen = _choice(candidates)
    own = [each for each in uses if same(_value(each), _value(chosen))]
    value = max(
        (_value(each) for each in own if each in candidates),
        key=lambda parts: sum(map(bool, parts)),
    )
    own = [each for each in own if same(_value(each), value)]
    others = [each for each in uses if each not in own]
    undecided = _UNDECIDED.search(outline.text) or (
        _CONFLICT.search(outline.text) and chosen.role < Role.CURRENT
    )
    decided = (
        chosen.role == Role.CHOSEN and chosen is candidates[-1] and not _MAYBE.search(chosen.after)
    )
    hedged = _OR_ELSE.match(chosen.after) or (
        not decided
        and any(
            _is_offered(each, own, uses) or (undecided and _could_answer(each)) for each in others
        )
    )
    listed = any(_stands(each, chosen, own, uses, outline.text) for each in others if not decided)
    return Claim(value, chosen, bool(hedged), listed, not any(map(_could_answer, others)))


def _choice(candidates: list[Use]) -> Use:
    """Return the value that an answer opens with, or else the one that its story ends with."""
    top = max(each.role for each in candidates)
    best = [each for each in candidates if each.role == top]
    chosen = next((each for each in reversed(best) if not _DISCOUNTED.search(each.before)), best[0])
    if top == Role.CHOSEN:
        return chosen
    if _is_headline(candidates[0], chosen):
        return candidates[0]
    last = candidates[-1]
    concludes = is_asserted(last) and re.search(
        r"\b(?:is|are|will|has)\b", last.before + last.after[:5]
    )
    if (
        concludes
        and top < Role.CHANGED
        and not _DISCOUNTED.search(last.sentence)
        and not is_asserted(chosen)
    ):
        return last
    return (
        best[0]
        if top < Role.SETTLED and not is_asserted(chosen) and not _BUT.search(chosen.before)
        else chosen
    )


def _value(use: Use) -> Value:
    return use.mention.value


def _is_candidate(use: Use, uses: list[Use], text: str) -> bool:
    """Return whether a mention could be the answer: not background, retracted or outdated."""
    if use.role <= Role.BACKGROUND or _is_taken_back(use, uses):
        return False
    only_earlier = re.search(OLD, use.sentence) and not _UNCHANGED.search(text)
    return not (use.role == Role.EARLIER and only_earlier)


def _is_taken_back(use: Use, uses: list[Use]) -> bool:
    later = (each for each in uses if each.mention.at >= use.mention.at)
    return any(
        _value(each) == _value(use) and each.role in (Role.DENIED, Role.REPLACED) for each in later
    )


def is_asserted(use: Use) -> bool:
    """Return whether a value is given in the answer's own voice, and not as what an email said."""
    own_words = re.split(r"[,:—]", use.before.rstrip(",:— "))[-1]
    starts_clause = own_words != use.before.rstrip(",:— ") or use.sentence.startswith(
        use.before + MARK
    )
    bare = starts_clause and len(own_words.split()) < 3 and "'s " not in own_words
    bare = bare and not re.match(r" (?:in|appears|from|according)\b", use.after)
    in_the_present = re.search(r"\b(?:is|are|will|has|can)\b", own_words + use.after[:9])
    reported = _REPORTED.search(own_words) and not re.search(r"\b(?:but|so)\b.* is ", own_words)
    return use.role >= Role.STATED and bool(bare or in_the_present) and not reported


def _is_headline(first: Use, later: Use) -> bool:
    """Return whether the first value is the answer, and what follows only explains it."""
    if not is_asserted(first):
        plainly_past = first.role == Role.PAST and not _REPORTED.search(first.before)
        return (
            plainly_past
            and later.role < Role.SETTLED
            and first.sentence != later.sentence
            and not is_asserted(later)
        )
    if later.role < Role.CURRENT or (
        first.sentence != later.sentence and _DISCOUNTED.search(later.sentence)
    ):
        return True
    if first.sentence == later.sentence:
        return (
            later.role < Role.CHANGED and not is_asserted(later) and not _BUT.search(later.before)
        )
    timed = re.search(
        r"\b(?:later|then|since|now|but|however|update)\b", later.before + later.after[:5]
    )
    stands_alone = not first.before.strip() and not first.after.strip(" .")
    return stands_alone or not (later.role == Role.CHANGED or timed)


def _could_answer(use: Use) -> bool:
    return use.role > Role.BACKGROUND or (use.role != Role.SOURCE and use.mention.in_thread)


def _gaps(use: Use, own: list[Use], uses: list[Use]) -> list[str]:
    """Return the words between a value and the chosen one, where they are next to each other."""
    at = uses.index(use)
    gaps = []
    if at and uses[at - 1] in own and uses[at - 1].after.endswith(MARK):
        gaps.append(use.before)
    if at + 1 < len(uses) and uses[at + 1] in own and use.after.endswith(MARK):
        gaps.append(uses[at + 1].before)
    return gaps


def _is_offered(use: Use, own: list[Use], uses: list[Use]) -> bool:
    """Return whether another value is put forward as what the answer may be instead."""
    if use.role == Role.DENIED:
        return bool(re.search(r"\b(?:if not|not rule out) $", use.before))
    if use.role == Role.SOURCE:
        return False
    if any(_OR.search(gap) for gap in _gaps(use, own, uses)) or re.match(r" ?or\b", use.sentence):
        return use.role > Role.REPLACED or not re.search(r"\bfrom\b", use.before)
    if not _could_answer(use):
        return bool(re.search(rf"(?:{_MAYBE.pattern})(?: in| on)? $", use.before))
    if _MAYBE_AFTER.match(use.after) or (use.role != Role.REPLACED and _MAYBE.search(use.before)):
        return True
    if re.search(r"\bif\b", use.sentence) and re.search(r"\b(?:is|be|then)\b", use.before[-20:]):
        return not re.search(r"\bif you (?:saw|see|have|remember)", use.sentence)
    # The chosen value is itself only the second of two possibilities.
    after_it = [each for each in own if each.mention.at > use.mention.at]
    return use.role > Role.EARLIER and any(_MAYBE.search(each.before) for each in after_it[:1])


def _stands(use: Use, chosen: Use, own: list[Use], uses: list[Use], text: str) -> bool:
    """Return whether another value is left standing beside the chosen one."""
    gaps = _gaps(use, own, uses)
    if use.role == Role.BACKGROUND:
        # A date or a sender after a comma is a citation.
        named = len(_value(use)) < 3 and not re.match(r",? \(?(?:date|sender)|'s| \w", use.after)
        return named and any(gap in (" ", ", ", " and ", " & ") for gap in gaps)
    if use.role <= Role.SOURCE or _is_taken_back(use, uses):
        return False
    if use.role == Role.EARLIER:
        only_reported = chosen.role <= Role.STATED and not is_asserted(chosen)
        forwarded = re.search(r"\b(?:forward|fwd)", use.sentence)
        return bool(only_reported and forwarded) and not _ORDERED.search(text)
    if any(_LISTED.fullmatch(gap) for gap in gaps) and chosen.role < Role.CURRENT:
        return True
    if use.mention.at < chosen.mention.at:
        ordered = chosen.role >= Role.SETTLED or is_asserted(chosen) or _ORDERED.search(text)
        offered_too = chosen.role < Role.CURRENT and _ALSO.search(chosen.before + chosen.after)
        both = is_asserted(use) and chosen.role < Role.CURRENT
        return bool(offered_too or both or not ordered)
    return _competes(use, chosen, text)


def _competes(use: Use, chosen: Use, text: str) -> bool:
    """Return whether a value after the chosen one is a second answer, and not its history."""
    rest = use.before + use.sentence.partition(MARK)[2]
    if use.mention.in_thread and (_DISCOUNTED.search(rest) or _ORDERED.search(use.after)):
        return False
    if _ALSO.search(use.before + use.after) and not _ORDERED.search(use.sentence):
        return True
    leads = is_asserted(chosen) or chosen.role > Role.STATED
    if use.role == Role.PAST:
        return not (leads or _ORDERED.search(text))
    if not use.mention.in_thread or use.role == Role.CHANGED:
        return not (use.before.endswith("(") and re.match(r", (?:date|sender)", use.after))
    if use.role == Role.CURRENT:
        return is_asserted(use) or bool(_BUT.search(use.before) or use.sentence != chosen.sentence)
    if chosen.role >= Role.CURRENT or (
        _ORDERED.search(text) and not _REPORTED.search(chosen.before)
    ):
        return False
    # What follows the answer in the same clause, as in `X beat Y`, is part of what is said of it.
    return use.sentence != chosen.sentence or bool(_BUT.search(use.before) or "," in use.before)
