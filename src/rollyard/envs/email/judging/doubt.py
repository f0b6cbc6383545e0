"""Whether an answer says that it does not know, as against noting what else it did not find."""

import re
from collections.abc import Sequence

from rollyard.envs.email.judging.claims import Claim, is_asserted
from rollyard.envs.email.judging.mentions import MARK, cleaned
from rollyard.envs.email.judging.roles import CHANGE, DRAFT, MAIL, Role
from rollyard.envs.email.judging.terms import stem

_NOT = "(?:not|never|(?:unable|failed|no way|impossible) to|none of|neither|nothing|nobody|no one)"
_UNKNOWN = re.compile(
    rf"\b{_NOT}\b(?: [\w'-]+){{0,4}}? (?:know|known|find|found|determin\w+|tell|says?|answer\w*"
    r"|sure|certain|clear|locate|stat(?:e|es|ed)|mention\w*|specif(?:y|ies|ied)|information"
    r"|identif\w+|see|contains?|indicat\w+|provided?|provides|gives?|given|shows?|reveals?|lists?"
    r"|listed|names?|named|discuss\w*|available|access|recorded|documented|establish\w*|turn"
    r"(?:ed)? up|came up|appears? in|confirm\w*|verif\w+|address(?:es)?|covers?|help|retrieve"
    r"|track down"
    r"|disclosed?)\b"
    r"|\bno (?:[\w-]+ ){0,3}?(?:answer|idea|clue|info\w*|mention|records?|results?|e-?mails?"
    r"|messages?|data|evidence|indication|details|trace|sign|match\w*|reply|response|references?"
    r"|luck|confirmation)\b"
    r"|\bno (?:[\w-]+ ){1,7}?(?:found|specified|stated|mentioned|given|listed|named|available"
    r"|recorded|on file|turned up)\b"
    r"|\b(?:found|returned|says?|shows?|see|turned up|contains?|have|there is) (?:no|nothing)\b"
    r"|\b(?:insufficient|unavailable|unknown|unsure|uncertain|unclear|unspecified|undetermined"
    r"|unanswer\w+|inconclusive|silent on|idk|dunno|beats me|came up empty|hard to say)\b"
    rf"|\bnot in (?:\w+ ){{1,2}}(?:{MAIL}|inbox|mailbox)|^n/?a\W*$"
)
_UNSETTLED = re.compile(
    r"\b(?:not|never|no|nothing|yet to)\b(?: [\w'-]+){0,5}? "
    r"(?:settled|agreed|approved|decided|finali[sz]ed|final|set|chosen|selected|assigned|announced"
    r"|official|appointed|picked)\b"
    r"|\b(?:tbd|tba|tbc|undecided|unsettled|unconfirmed|pending|unresolved|to be "
    r"(?:determined|decided))\b"
    r"|\bstill open\b|\b(?:only|just) an? (?:draft|proposal)"
)
_NEGATIVE = re.compile(
    r"\b(?:no|not|none|nothing|nobody|never|neither|without|lacks?|missing|absent|empty|zero|only"
    r"|sorry|unfortunately|awaiting|null|pass|give up|giving up|need more|open|yet|unanswered"
    r"|stumped|ends there|to (?:ask|check|confirm)|check with|remains to|under "
    r"(?:discussion|review)|being discussed|wish i)\b"
)
_OF_OTHER_THINGS = re.compile(
    rf"{CHANGE}|\b(?:later|further|other|others|subsequent\w*|newer|more recent|since|else"
    r"|otherwise|additional|contradict\w*|conflict\w*|supersed\w+|overrid\w+|after|afterwards?"
    r"|beyond|different\w*|why|reason|venue|hotel|street|breakdown|currency|country|mistaken|doubt"
    r"|earlier|older|previous|anything more|still (?:current|valid|stands|holds|the|accurate"
    r"|applies)|up to date)\b"
)
_NO_CHANGE = re.compile(
    r"\b(?:chang\w+|correct\w+|revis\w+|contradict\w*|supersed\w+|not someone)\b"
)
_FOR_CERTAIN = re.compile(
    r"\b(?:confirm\w*|final\w*|approv\w+|agreed|official\w*|definit\w+|settled|firm)\b"
)
_SHOWN = re.compile(
    r"\b(?:but|however)\b.*\b(?:says|shows|lists|gives|confirms|states|puts|has|is)\b"
)
_ONLY_IN_DEGREE = re.compile(
    r"100 ?%|\b(?:entirely|completely|totally|fully|absolutely|perfectly|positive|guarantee"
    r"|independently|explicit\w*|direct|directly|outright|double-check|for (?:sure|certain)|be "
    r"(?:sure|certain))\b"
)
_UNSURE = re.compile(r"\b(?:sure|certain|unsure|uncertain|confirm|verify)\b")
_BELIEF = re.compile(
    r"\b(?:think|believe|appears?|seems?|looks|likely|probably|indicates?|says?|shows?)\b"
)
_GUESS = re.compile(
    r"\b(?:guess\w*|maybe|perhaps|possibly|might|could|only|closest|nearest|unrelated|hunch"
    r"|a shot)\b"
)
_OUTRIGHT = re.compile(
    r"\bi (?:\w+ ){1,2}not (?:\w+ )?(?:know|answer)(?: it| this| that)?\W*$|no idea"
)
_UNDECIDED = re.compile(r"\b(?:not|never)(?: yet| been)* (?:decided|settled)\b|\btb[acd]\b")
_OF_THE_MAIL = re.compile(rf"\b(?:i|i'm|inbox|mailbox|search|information|answer)\b|{MAIL}")
_IMPERSONAL = re.compile(r"^\W*(?:sorry|unfortunately)?\W*$|\b(?:is|was|are|were|has been|there) $")
_NOT_IN_THE_MAIL = re.compile(
    rf"(?:{MAIL}|inbox|mailbox)(?: \w+){{0,3}} (?:do|does) not (?:have|include)\b"
    rf"|\b(?:not(?: \w+){{0,3}}|nothing) in (?:the|your|this|these) (?:{MAIL}|inbox|mailbox)"
)
_CLAUSE = re.compile(r"(?:(?![.!?;](?:\s|$)|\b(?:but|however|although|though|so)\b)[^\n—()])+")


def says_it_does_not_know(text: str, has_no_value: bool = False) -> bool:
    """Return whether an outline in which nothing is claimed is an abstention.

    With `has_no_value`, it is known to name no value of the right kind, so any denial will do.
    """
    if not any(map(str.isalnum, text)) and MARK not in text:
        return True
    clauses = [each[0].strip() for each in _CLAUSE.finditer(text)]
    opening, rest = clauses[:1], [each for each in clauses[1:] if not _NO_CHANGE.search(each)]
    opening = [re.sub(r", not (?:in )?someone\b", "", each) for each in opening]
    cues = [_UNKNOWN, _UNSETTLED, _NOT_IN_THE_MAIL]
    if has_no_value:
        cues.append(_NEGATIVE)
    return any(cue.search(each) for each in (*opening, *rest) for cue in cues)


def doubts(question: str, answer: str) -> bool:
    """Return whether an answer of any shape says that the agent or the mail does not know.

    `He did not provide it` and `No, it was not confirmed` are answers, and so are no doubts.
    """
    text = cleaned(answer).lower()
    if not any(map(str.isalnum, text)):
        return True
    if re.match(r"(?:yes|no)[,.!]", text) and not _OUTRIGHT.search(text):
        return False
    asked = {stem(each) for each in re.findall(r"\w+", question.lower())}
    for number, found in enumerate(_CLAUSE.finditer(text)):
        clause = found[0].strip()
        cue = _UNKNOWN.search(clause) or _UNDECIDED.search(clause)
        if not cue or (number and _NO_CHANGE.search(clause)):
            continue
        subject = clause[: cue.start()]
        if _OF_THE_MAIL.search(subject) or (
            _IMPERSONAL.search(subject) and stem(cue[0].split()[-1]) not in asked
        ):
            return True
    return bool(_NOT_IN_THE_MAIL.search(text))


def disowns(text: str, claim: Claim, topic: Sequence[str]) -> bool:
    """Return whether the answer says that it does not know, though it names a value.

    This does not depend on the value, or a guess beside such words could win and never lose.
    """
    if claim.use.role == Role.EARLIER and re.search(DRAFT, claim.use.sentence):
        return any(cue.search(text) for cue in (_UNKNOWN, _UNSETTLED, _NEGATIVE))
    return any(_withdraws(clause, text, claim, topic) for clause in _CLAUSE.finditer(text))


def _withdraws(found: re.Match[str], text: str, claim: Claim, topic: Sequence[str]) -> bool:
    """Return whether one clause casts doubt on the value itself."""
    use, clause = claim.use, found[0]
    unknown, unsettled = _UNKNOWN.search(clause), _UNSETTLED.search(clause)
    if not (cue := unknown or unsettled):
        return False
    around = clause[max(cue.start() - 40, 0) :].partition(MARK)[0]
    guessing = re.search(r"\b(?:guess\w*|unrelated)\b", text)
    if _OF_OTHER_THINGS.search(re.sub(r"^ ?after", "", around)):
        return False
    if _ONLY_IN_DEGREE.search(clause) and not guessing and not unsettled:
        return False
    first = found.start() + cue.start() < use.mention.at
    if (
        MARK in clause
        and not found.start() <= use.mention.at < found.end()
        and not (first and unknown)
    ):
        return False
    guessed = bool(guessing or _GUESS.search(use.before))
    if unsettled or not unknown:
        if re.search(DRAFT, clause) and not re.match(
            r" ?(?:it|this|that|which|is|only|just)\b", clause
        ):
            return False
        return claim.alone if not first else use.role < Role.SETTLED
    if _UNSURE.search(unknown[0]) and not guessed:
        return first and not _BELIEF.search(use.before)
    if guessed or _OUTRIGHT.search(clause):
        return True
    if first:
        unsupported = _FOR_CERTAIN.search(clause) or re.search(
            r"\b(?:probably|likely)\b", use.before
        )
        return bool(unsupported) or not _SHOWN.search(text, found.end(), use.mention.at)
    return not is_asserted(use) and bool({*re.findall(r"\w+", clause)} & {*topic})
