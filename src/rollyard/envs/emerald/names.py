"""The names of the game's maps, species, moves and items, and its own alphabet."""

import tomllib
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits

_LISTS = tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))


def _numbered(table: str) -> dict[int, str]:
    runs = _LISTS[table].items()
    return {number: name for first, run in runs for number, name in enumerate(run, int(first))}


SPECIES, MOVES, ITEMS = map(_numbered, ("species", "moves", "items"))
MAPS: dict[tuple[int, int], str] = {
    (int(group), number): name
    for group, run in _LISTS["maps"].items()
    for number, name in enumerate(run)
}

_ALPHABET = {
    **dict(enumerate(f"{digits}!?.-·…“”‘’♂♀$,×/{ascii_uppercase}{ascii_lowercase}", 0xA1)),  # noqa: RUF001
    **{0x1B: "é", 0x2D: "&", 0x2E: "+", 0x5B: "%", 0x5C: "(", 0x5D: ")", 0xF0: ":"},
    **dict.fromkeys((0x00, 0xFA, 0xFB, 0xFE), " "),
}
_END, _COMMAND = 0xFF, 0xFC
_ARGUMENTS = {4: 3, 11: 2, 16: 2, **dict.fromkeys((0, 7, 9, 10, 15, 21, 22, 23, 24), 0)}
"""The bytes that follow a command to the text printer, where that is not one."""


def decoded(text: bytes) -> str:
    """Decode text in the game's alphabet, onto one line."""
    letters, codes = [], iter(text)
    for code in codes:
        if code == _END:
            break
        if code == _COMMAND:
            for _ in range(_ARGUMENTS.get(next(codes, 0), 1)):
                next(codes, 0)
        letters.append(_ALPHABET.get(code, ""))
    return " ".join("".join(letters).split())
