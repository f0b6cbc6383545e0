"""What an answer does with a value that it mentions, as the words around it tell."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from rollyard.envs.email.judging.mentions import MARK, NAMES, Kind, Mention, Outline


class Role(IntEnum):
    """How an answer uses a value.

    From `SOURCE` down it is not the answer; above, the highest is.
    """

    DENIED = 0
    """`not X`"""
    DERIVED = 1
    """`half of X`"""
    REPLACED = 2
    """`moved from X`"""
    SOURCE = 3
    """`X wrote`, `sent on X`, `raised by X`"""
    BACKGROUND = 4
    EARLIER = 5
    """`a draft said X`"""
    PAST = 6
    """`it was X`"""
    STATED = 7
    SETTLED = 8
    """`they approved X`"""
    CURRENT = 9
    """`it is now X`"""
    CHANGED = 10
    """`it moved to X`"""
    CHOSEN = 11
    """`so my answer is X`"""


class Use(NamedTuple):
    """A mention, with the words of its sentence that reach to the mentions on either side."""

    mention: Mention
    role: Role
    before: str
    after: str
    sentence: str


def _any(words: str) -> str:
    """Return a pattern for any of the words. In them, `_` is a space."""
    return rf"\b(?:{'|'.join(words.split()).replace('_', ' ')})\b"


MAIL = _any(r"""
    e-?mails? mails? messages? notes? threads? repl(?:y|ies) updates? corrections? notices?
    announcements? forwards? entry memo question enquiry inquiry follow-up confirmation
""")
CHANGE = _any(r"""
    chang\w+ mov(?:e|es|ed|ing) updat\w+ revis\w+ correct(?:ed|s|ing|ion) amend\w+ rais\w+
    increas\w+ decreas\w+ reduc\w+ lower(?:ed|ing) cuts? bump\w* drop\w* grew grown shr[au]nk
    switch\w* push\w* pull\w* shift\w* resched\w+ postpon\w+ extended slipp\w+ brought relocat\w+
    pass(?:ed|es|ing) hand(?:ed|s|ing|over) transfer\w* reassign\w+ went gone adjust\w+ swap\w* rose
    fell expand\w+ trimm\w+ delay\w* transition\w* scaled
""")
DRAFT = _any(
    r"drafts? drafted propos\w+ tentative\w* preliminary provisional\w* floated unapproved"
)
OLD = _any(r"""
    ex(?=-) previous\w* original\w* initial\w* earlier old older oldest former\w* prior outdated
    stale obsolete superseded at_first going_to_be(?<=was_going_to_be) supposed_to
    compared_(?:to|with) first_(?:set|said|stated|given|e-?mail|message|planned|named)
    forward(?:ed|s)? fwd archived? used_to predecessor outgoing started_(?:at|as|out|with)
""")
_NOW = _any(r"""
    now current\w* latest newest newer final\w* new most_recent\w* more_recent ultimately actual\w*
    later then subsequent\w* eventually updated revised corrected correction since today correct
    clarifi\w+ second_(?:e-?mail|message) last_(?:e-?mail|message|word|update) follow-up
""")
_SETTLED = _any(r"confirm\w+ approved agreed official\w* settled")
_LINK = _any(r"""
    in at on for by to as be been being is was it the a an of with going due held based located set
    led run longer actually really currently ext extension x city number project budget deadline
    offsite lead vendor headcount think believe that hosted headquartered happening taking place
    meeting meet use dial call using old earlier original previous previously originally
""")
_SAYS = _any(r"""
    said(?!_yes) says wrote writes sent sends e-?mailed replied responded forwarded asked asks
    announced announces confirmed(?!_as) confirms noted notes reported reports(?!_to) stated states
    mentioned mentions told informed shared explained clarified corrected updated followed_up
    acknowledged thanked quoted drafted proposed circulated named(?!_as|_the|_lead) names indicated
    (?:in|en)quired posted issued suggested
""")
_KIN = _any(r"""
    manager boss assistant deputy colleague successor predecessor replacement supervisor subsidiary
    competitor rival parent partner subcontractor sister suburbs? outskirts
""")
_SPAN = _any(r"days? weeks? months? years? weekend \w+day eve morning night")

_DENIED = re.compile(
    r"(?:\b(?:not|never|no longer|neither|nor|except|(?<!none )other than|rul(?:e|ed|es|ing) out"
    r"|(?:reject|exclud|eliminat|discard|dismiss)(?:e|ed|es|ing)?|\w+(?:thing|one|where|body) but)"
    rf"\b(?: {_LINK})*) ?$"
)
_DENIED_AFTER = re.compile(
    r"(?: figure| number| date| one)?,? (?:which |that )?"
    r"(?:(?:is|was|will|does|would) (?:\w+ly )?(?:not|no longer|never)"
    r"(?! (?:\w+ )?(?:chang|revis|updat|mov|corrected|supersed|replac|includ|a draft|just|only"
    r"|original|first|disput|contradict|question|challeng))"
    r"|no longer|(?:is|was) (?:wrong|incorrect|an? (?:mistake|error|typo))|lost)\b|\? no\b"
)
_DERIVED = re.compile(
    rf"(?:\b(?:half|twice|double|triple|third|quarter|tenth|times|percent|fraction|portion|part)|%)"
    rf"(?: of| that of| as much as)?(?: {_LINK})* ?$"
    rf"|{_SPAN} (?:after|before|following|preceding|prior to|ahead of|from|past|of)(?: {_LINK})* $"
    r"|(?<!no )(?<!not )\b(?:more|less|fewer|greater|higher|lower|larger|smaller|bigger|later"
    rf"|earlier|sooner) than(?: {_LINK})* $"
    r"|(?<!on or )(?<!finished )(?<!completed )(?<!done )\bbefore $"
    r"|\b(?:over|(?<!is )(?<!now )(?<!falls )under|above|below|after|beyond|at least|nearly|almost"
    r"|near|outside(?: of)?|close to|next to|short of|shy of|excess of|upwards of|"
    r"(?:north|south|east|west) of|minus|negative|reports to|reporting to|works (?:for|under|with)"
    r"|hours? from|miles from)(?: the)? $"
    rf"|{_KIN} (?:company )?(?:of|to) $|[<>] ?$"
)
_DERIVED_AFTER = re.compile(
    rf"'s {_KIN}|\+|(?: people| staff)?,? (?:plus|minus|times|divided|multiplied|doubled|halved"
    r"|squared|less (?:\w+ )?(?:§|\d|one|the)|(?:(?:per|a|each) "
    r"(?:month|week|day|person|quarter|head|phase|site|team)|for each|apiece|each)\b"
    r"|(?:or|and) (?:more|less|fewer|later|above|below|up|higher|lower)\b)| ?[+×/÷] ?(?:\d|one)"
    r"| [+×x] §"
)
_RELATED = re.compile(
    r"^ ?(?:it is )?(?:an?|the) (?!city|name|choice|selection|offsite|lead|role)\w+(?: \w+)? of $"
    r"|\b(?:whoever|(?:person|one|firm|company|city|someone|somebody) (?:who|that|where))"
    r"(?: (?!is\b|was\b|be\b|to\b|in\b)\w+){1,2} $"
)
_RELATED_AFTER = re.compile(
    r"'s (?!(?:in|the|our|now|been|got|name|bid|appointment|\w+ing|\w+en)\b)\w"
)
_REPLACED = re.compile(
    r"(?:\b(?:instead of|rather than|in place of|as opposed to|replac(?:e|es|ed|ing)|succeed"
    r"(?:s|ed|ing)?"
    r"|supersed(?:es|ed|ing)|overrid\w+|ignor\w+|disregard\w*|forget|scratch|never mind|"
    r"(?:up|down|over) (?:\w+ )?from|used to be|(?:having|we|they) dropped)"
    rf"(?: (?!by|with){_LINK})*) ?$"
)
_FROM = re.compile(rf"\bfrom(?: {_LINK}| initial| \w+ of)* ?$")
_OWNER = re.compile(r"someone(?: \(|'s )(?:ext |extension |x|in |based in )?$")
_ORIGIN = re.compile(
    r"\b(?:suppl\w+|operat\w+|comes?|runs?|works?|buys?|buying|sourc\w+|hails?|is|are|firm|company"
    r"|vendor)"
    r"(?: \w+)? from $"
)
_REPLACED_AFTER = re.compile(
    r"(?: (?!(?:since|as|because|and|after|but|while|so|now|once|when|though)\b)[\w']+){0,6}?,? "
    r"(?:which |that |who )?"
    r"(?:(?:is|are|was|were|got|(?:has|have|had)(?: \w+)? been)"
    r"(?: since| later| now| then| subsequently)*"
    r" (?:superseded|replaced|outdated|out of date|obsolete|stale|dropped(?! from)|cancell?ed"
    r"|withdrawn|rejected|scrapped|out(?! of)|gone|off|history|overridden|overruled|discarded"
    r"|abandoned|retracted|revoked|ruled out)|used to|stepped (?:down|aside)|(?<!was )"
    r"(?<!been )handed)\b"
    rf"| (?:is|was) (?:only |just )?(?:the|an?|her|his|their) (?:{OLD}|{DRAFT})(?! {MAIL})| →"
)
_THING = _any(r"""
    figures? numbers? amounts? values? dates? deadline budget headcount people plan lead vendor
    supplier extension location choice one version only e-?mail message note
""")
_EARLIER_AFTER = re.compile(
    rf"(?: {_THING})?(?P<remark> ?[(,—])? ?(?:(?:an?|the|in|from|per|as|was|were|is|had|been|only"
    r"|just|appears|appeared|comes|came|mentioned|listed|stated|quoted|given|named|set|you|may"
    r"|might|see|seen|that|which|\w+'s|his|her|shows|up) )*"
    rf"(?:{OLD}|{DRAFT}|before(?! \w))"
)
_REMARK_ENDS = re.compile(
    rf"(?: {_THING}| {DRAFT})?(?:\)|,? (?:but|and|not|never|only)\b|[,.;](?! §)|$)"
)
_SINCE_CHANGED = re.compile(
    r"\b(?:but|however|until),? (?:it|that|this|they|the \w+)"
    r"(?: (?:has|was|were|is|had|got|have|been|since|later|then))* "
    rf"(?:{CHANGE}|replaced|cancell?ed|superseded)(?![^.]*\bfrom\b)"
)
_NO_GOAL = "".join(
    f"(?<!{word} )"
    for word in ("going", "supposed", "planned", "used", "meant", "compared", "refers", "prior")
)
_CHANGED = re.compile(
    rf"(?:(?<!her )(?<!his )(?<!an ){CHANGE}(?:(?!\b(?:and|after|because)\b)[^§,;(—])*"
    rf"(?:, )?\b{_NO_GOAL}(?:to|until)|→|\b(?:replaced|succeeded|superseded|taken over) (?:\w+ )?"
    r"(?:by|with)"
    rf"|in favou?r of|\bbecame)(?: {_LINK})* ?$"
)
_CURRENT_AFTER = re.compile(
    r"(?: \w+)? (?:(?:has|have|had|who|then|later|since|will|is) )*"
    r"(?:now|currently|t(?:ook|akes?|aken) over|replac(?:ed|es)|succeeded|supersedes|instead)\b"
    r"(?! (?:outdated|obsolete|stale))"
    rf"| is the {_NOW}| ?\({_NOW}[\w ]*\)"
)
_CHOSEN = re.compile(
    r"(?:\banswer(?: is| would be)?:?|\b(?:go|going|went) with|\bbottom line:|\b"
    r"(?:so|therefore|thus|hence)\b,?"
    rf"(?: (?!{OLD}|could|may|might|if)\w+){{0,5}}? (?:is|be|use|dial))(?: {_LINK})* ?$"
)
_OF_A_SENDER = (
    r"(?:\b(?:per|according to|via|thanks to|source|sender|cc|from:|to:|"
    r"(?:sent|wrote|addressed|replied) to)"
    rf"|(?:{MAIL}|{DRAFT})(?: sender)?,? \(?(?:(?:was )?sent |written )?(?:from|by|between|to)|"
    rf"(?:{_SAYS}|{CHANGE}|approved|agreed|sender|written)(?: it| this)? by|\binvoice from)[:,]? $",
    rf"'s(?: [\w-]+){{0,3}} (?:{MAIL}|draft)|:"
    rf"|(?: \(sender\))?(?: (?:later|then|first|also|had|has|originally|initially))* {_SAYS}"
    r"(?! (?:that )?(?:s?he|they)\b| (?:by|in|on|earlier|previously)\b|\.?$)",
)
_OF_A_MESSAGE = (
    r"(?:\b(?:per|dated|sent|received|as of|source|today is|^date|up to)|"
    rf"(?:{MAIL}|{DRAFT}),? \(?(?:from|of|on)|(?:{_SAYS}|{CHANGE}|sender|from \w+)"
    r"(?: it| this)? on)[:,]? $",
    rf" (?:{MAIL}|draft)",
)
_OF_A_DIFFERENCE = (
    r"(?:\b(?:(?:increase|decrease|reduction|cut|difference|drop|rise) of|up|down|including"
    rf"|invoice \w+|added|adding)|{CHANGE}(?: \w+){{0,2}} by) $",
    r"(?: people| staff)? (?:more|less|fewer|higher|lower|increase|decrease|reduction|cut|extra"
    r"|invoice)\b",
)
_SOURCES: Mapping[Kind, tuple[str, str]] = {
    "person": _OF_A_SENDER,
    "name": _OF_A_SENDER,
    "date": _OF_A_MESSAGE,
    "money": _OF_A_DIFFERENCE,
    "count": _OF_A_DIFFERENCE,
    "number": _OF_A_DIFFERENCE,
    "firm": (r"\binvoice from $", r"(?: sent an|'s) invoice"),
}
"""For each kind, what stands before and after a value that tells of the mail and not the answer."""
_BUT_IT_IS = re.compile(rf"\b(?:but|however)\b.*\b(?:is|will be)(?: {_LINK})* $")
_SET_ASIDE = re.compile(
    r"\b(?:correct|supersed|replac|overrid|ignor|despite|unlike|after|updat)\w* (?:[\w']+ )?"
    rf"(?:{OLD}|{DRAFT})"
    rf"(?: {DRAFT})?(?: \w+)?(?:[,:]| to (?:say|confirm))"
)
_WAS = re.compile(
    r"\b(?:was|were|had|said|listed|gave|stated|showed|named|mentioned)\b(?!.*\b(?:is|will)\b)"
)
_DID = re.compile(r" (?:was|were|had|led|ran|held|won|got|served|headed)\b")
_TURN = re.compile(
    r"\b(?:but|however|although|though|yet|and|while|whereas)\b|,"
    rf"(?=.*(?:\b(?:is|will)\b|{_NOW}|{_SETTLED}))"
)
_JOINED = re.compile(r",? (?:and|or|nor) |, ")
_END = re.compile(r"[.!?;](?=\s|$)|\n")


def uses(outline: Outline, topic: Sequence[str]) -> list[Use]:
    """Return each mention with its role. `topic` holds words for what was asked."""
    found: list[Use] = []
    for mention in outline.mentions:
        head, tail = outline.text[: mention.at], outline.text[mention.at + 1 :]
        head, stop = _END.split(head)[-1], _END.search(tail)
        tail = tail[: stop.end() + 3 * (stop[0] == "?")] if stop else tail
        before, after = head.rpartition(MARK)[2], "".join(tail.partition(MARK)[:2])
        role = _role(outline.kind, head, before, after)
        if MARK in head and _JOINED.fullmatch(before) and role < Role.SETTLED:
            last = found[-1].role
            shared = last in (Role.SOURCE, Role.DENIED, Role.EARLIER) and before != ", "
            role = min(role, last) if shared else role
        if (
            mention.background
            and role > Role.BACKGROUND
            and not _is_put_forward(mention, role, head, after, topic)
        ):
            role = Role.BACKGROUND
        found.append(Use(mention, role, before, after, f"{head}{MARK}{tail}"))
    return found


def _is_put_forward(
    mention: Mention, role: Role, head: str, after: str, topic: Sequence[str]
) -> bool:
    """Return whether a value that is likely background is given as the answer after all."""
    if len(mention.value) == 3 and not mention.unknown:
        return False
    if role >= Role.CHANGED:
        return True
    before = head.rpartition(MARK)[2]
    named = re.search(rf"{_any(' '.join(topic) or 'it')}[\w ]* is $", before)
    if mention.unknown:
        return bool(named)
    is_it = re.match(rf"(?: is| will| now| the| in)* {_any(' '.join(topic) or 'it')}", after)
    alone = not head.strip() and not re.match(r" ?[\w']", after)
    return bool(named or is_it or (alone and len(mention.value) == 2))


def _role(kind: Kind, head: str, before: str, after: str) -> Role:
    """Return a mention's role, from the words before and after it."""
    # What stands in closed brackets is about something before them.
    before = re.sub(r" ?\([^()]*\)", "", before)
    if before.endswith(
        ("(", "(ext ", "(extension ", "(x", "(in ", "(based in ", ", at ", ", in ", ", based in ")
    ):
        # What is said next is about the owner of this value, and so about the value.
        after = re.sub(r"^[),](?= (?:was|were|had|has|is|used|only|no longer)\b)", "", after)
    if _DENIED.search(before) or _DENIED_AFTER.match(after):
        return Role.DENIED
    if _DERIVED.search(before) or _DERIVED_AFTER.match(after):
        return Role.DERIVED
    cues = _SOURCES.get(kind)
    if cues and (re.search(cues[0], before) or re.match(cues[1], after)):
        return Role.SOURCE
    if kind in NAMES and (_RELATED.search(before) or _RELATED_AFTER.match(after)):
        return Role.DERIVED
    if _REPLACED.search(before):
        return Role.REPLACED
    if _FROM.search(before):
        moved = re.search(CHANGE, before) and not re.search(r"\b(?:no|not|nothing|never)\b", before)
        if moved or re.match(r"(?: \w+)? to\b", after):
            return Role.REPLACED
        return Role.PAST if _ORIGIN.search(before) else Role.SOURCE
    # In `replaced Ana (7415)`, the number goes with its owner.
    if (owner := _OWNER.search(before)) and any(
        cue.search(before[: owner.start()]) for cue in (_REPLACED, _DENIED)
    ):
        return Role.EARLIER
    if _CHOSEN.search(before):
        return Role.CHOSEN
    if _CHANGED.search(before) or _CHANGED.search(
        re.sub(rf"{MARK}|\([^()]*\)|(?<=date),", "", head)
    ):
        return Role.CHANGED
    if _REPLACED_AFTER.match(after) or (MARK not in after and _SINCE_CHANGED.search(after)):
        return Role.REPLACED
    if re.search(
        rf"\breplac\w+ {MARK} with $|{MARK} (?:was|has been|got) (?:\w+ ){{1,3}}to $", head
    ):
        return Role.CHANGED
    if _CURRENT_AFTER.match(after):
        return Role.CURRENT
    clause = _TURN.split(re.sub(r"(?<=ly),|(?<=first),", "", _SET_ASIDE.sub("", before)))[-1]
    clause = re.sub(r"^.*(?:— |^.{25,}: )(?=\w)", "", clause)
    if re.search(
        rf"(?:{OLD}|{DRAFT})(?!.*\b(?:now|later|then|latest|final|new|corrected)\b)", clause
    ):
        return Role.EARLIER
    label = _EARLIER_AFTER.match(after)
    if label and (not label["remark"] or _REMARK_ENDS.match(after, label.end())):
        return Role.EARLIER
    if re.match(
        r"(?:(?! is | will )[^§,;.(—])* (?:until|before (?:that|the change|someone|being))\b", after
    ):
        return Role.EARLIER
    if re.search(_NOW, clause) or _BUT_IT_IS.search(before):
        return Role.CURRENT
    if re.search(_SETTLED, clause) or re.match(rf" (?:is|was)(?: the)? {_SETTLED}", after):
        return Role.SETTLED
    return Role.PAST if _WAS.search(clause) or _DID.match(after) else Role.STATED
