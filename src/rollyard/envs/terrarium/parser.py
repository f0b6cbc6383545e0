"""Plain words to a directive, by weighing cues. It forgives one slip in a word."""

import re
from collections import Counter
from functools import cache, lru_cache

from rollyard.envs.terrarium.engine.rules import Mode

LONGEST = 400
"""Only this many characters are read."""

# Strong cues, and then weak ones. A cue that ends in * is the start of a word.
_CUES = {
    Mode.APPROACH_USER: (
        "approach*, come here, come over, come to, come back, come close*, over here, get here, "
        "to me, toward* me, my way, this way, join* me, cuddle*, hug, heel, my voice, my lap, "
        "to your keeper, on over",
        "come, here, close*, near*, my side, next to me, beside me, with me, hello, my arms, pet",
    ),
    Mode.AVOID: (
        "avoid*, go away, get away, stay away, keep away, move away, away from me, back off, "
        "back up, back away, buzz off, clear off, shoo, scram, beat it, get lost, alone, distance, "
        "space, room, too close, too near, crowding, clear of me, further from, farther, "
        "out of my, leave me, wide berth, between us, plague, somewhere else, smother*",
        "away, far, further, from me, off with you, retreat*",
    ),
    Mode.PLAY_NEAR: (
        "play*, romp*, frolic*, gambol*, pranc*, zoomies, game*, fun, tag, danc*, bounc*, cavort*, "
        "caper*, goof*, tumbl*, horse around, muck about, mess about, fool around, entertain*, "
        "scamper*, around me, circles, steam, your heels, tricks, silly",
        "jump*, hop, skip, spin, nearby, around my, around here",
    ),
    Mode.SEEK_FOOD: (
        "food, eat*, hungry, hunger, starv*, famished, ravenous, peckish, snack*, meal*, dinner*, "
        "supper*, lunch*, breakfast, grub, chow, munch*, nibbl*, forag*, feed*, feast*, graz*, "
        "bite, edible, tummy, belly, stomach, calories, appetite, nourish*, tasty, nom*",
        "berries, berry, fruit, treat, fill",
    ),
    Mode.SEEK_WATER: (
        "water*, drink*, thirst*, hydrat*, rehydrat*, dehydrat*, parched, sip*, slurp*, gulp*, "
        "swig, quench*, h2o, fluids, liquid*, your whistle, beverage",
        "pond, puddle, stream, pool, lap, dry, throat, panting, wet",
    ),
    Mode.HIDE: (
        "hide*, hidden, hiding, conceal*, cover, out of sight, out of view, from view, invisible, "
        "unseen, vanish*, disappear*, stealth*, camouflag*, blend in, lie low, lay low, "
        "low profile, scarce, head down, never find",
        "crouch*, duck, behind, bushes, shadows, quiet, danger",
    ),
    Mode.REST: (
        "rest*, sleep*, asleep, nap*, snooze*, doze*, relax*, tired, exhausted, weary, drowsy, "
        "worn out, yawn*, siesta, shut eye, winks, zs, zzz*, recharg*, breather, break, lie down, "
        "lay down, curl up, settle down, chill*, unwind, load off, take five, take it easy, "
        "dream*, night night, goodnight, bedtime, your breath, your eyes, the hay, slumber*",
        "still, energy, strength, recover*, bed, sit, calm",
    ),
    Mode.EXPLORE: (
        "explor*, wander*, roam*, rambl*, adventur*, discover*, ventur*, expedition, scout*, "
        "survey*, investigat*, curious, unknown, uncharted, tour, look around, nose about, "
        "surroundings, never been, havent been, havent seen, out there, of the land, sightsee*",
        "new, world, map, territory, terrain, see whats, find out, beyond, stroll, check out",
    ),
    Mode.RETURN_HOME: (
        "home*, den, nest, burrow, lair, house, base, hutch, where you live, retrace, your place, "
        "where you belong, where you started",
        "return*, go back, head back, get back, back to",
    ),
}
_WHEN_DENIED = {
    Mode.AVOID: "come*, near*, close*, follow*, cling*, approach*, crowd*, touch*, my feet",
    Mode.APPROACH_USER: "running away, run away, so far",
    Mode.HIDE: "see you, spot you, find you, notice you, seen, spotted, show your*, youre here",
    Mode.SEEK_WATER: "dehydrat*",
    Mode.SEEK_FOOD: "starv*, skip dinner, skip lunch, skip breakfast, hungry",
}
"""What asks for a mode when it is forbidden. Any other cue then counts against its own."""
_DENIALS = re.compile(
    r"\b(?<!why )(dont|not|no|never(?! been| find)|stop|quit|enough|mustnt|forget|before|instead of"
    r"|rather than|nobody|leave the)\b(?! place like| stone)"
)
_CLAUSES = re.compile(r"[,.;:!?\n]|\b(?:and|but|so|just|then)\b")
_SHORTEST_CORRECTED = 4


def parse(words: str) -> Mode | None:
    """Return the directive that the words ask for, or None. A mode's name stands for itself."""
    text = words[:LONGEST].strip().lower()
    if (named := Mode.__members__.get(text.upper())) is not None:
        return named
    text = re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]", "", text)
    corrected = re.sub("[a-z]+", lambda word: _corrected(word[0]), text)
    # As written first, since a word that the cues lack may well be spelt rightly.
    for votes, least in ((_votes(text), 3), (_votes(text) + _votes(corrected), 1)):
        if votes and max(votes.values()) >= least:
            return votes.most_common(1)[0][0]
    return None


def _votes(text: str) -> Counter[Mode]:
    """Return each mode's score from the cues in a text."""
    votes: Counter[Mode] = Counter()
    for clause in _CLAUSES.split(text):
        clause = " ".join(re.findall("[a-z0-9]+", clause))
        denial = _DENIALS.search(clause)
        asked, denied = (
            (clause[: denial.start()], clause[denial.end() :]) if denial else (clause, "")
        )
        for mode, (strong, weak) in _CUES.items():
            votes[mode] += 3 * _count(strong, asked) + _count(weak, asked)
            votes[mode] += 4 * _count(_WHEN_DENIED.get(mode, ""), denied) - _count(strong, denied)
    return votes


def _count(cues: str, text: str) -> int:
    return len(_pattern(cues).findall(text)) if cues else 0


@cache
def _pattern(cues: str) -> re.Pattern[str]:
    return re.compile(r"\b(?:" + cues.replace("*", r"\w*").replace(", ", "|") + r")\b")


@lru_cache(4096)
def _corrected(word: str) -> str:
    """Return the cue that a word would be with two letters swapped, or one doubled or undoubled."""
    if len(word) < _SHORTEST_CORRECTED - 1 or word in _vocabulary():
        return word
    for at in range(len(word)):
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        swapped, doubled = head + tail[:1] + letter + tail[1:], head + letter * 2 + tail
        for guess in (swapped, doubled, head + tail if tail.startswith(letter) else ""):
            if len(guess) >= _SHORTEST_CORRECTED and guess in _vocabulary():
                return guess
    return word


@cache
def _vocabulary() -> set[str]:
    cues = " ".join(each for pair in _CUES.values() for each in pair)
    stems = re.findall(r"([a-z]+)\*", cues)
    return {*re.findall("[a-z]+", cues), *(stem + "e" for stem in stems)}
