"""Splitting a docstring into its description and its notes on arguments."""

import re
from collections.abc import Collection

import docstring_parser

_EMPTY_SECTION = re.compile(
    r"^[ \t]*(?:Args|Arguments|Parameters|Params|Other Parameters)(?::|[ \t]*\n[ \t]*-+)[ \t]*\n"
    r"(?:[ \t]*\0\n|[ \t]*\n(?=[ \t]*\0))+(?=\n|\Z|\w[\w ]*(?::\n|\n-))",
    re.M,
)
_ONLY_A_TYPE = re.compile(r"(?:[\w.]+|[\[\]()|]|, ?| \| | or | of )*+")


def parted(text: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the description, and the note on each argument that has one.

    The description is the docstring less those notes, so what the parser skips is not lost.
    """
    notes: dict[str, str] = {}
    rest = f"{text}\n"
    for each in docstring_parser.parse(text).params:
        if each.arg_name not in names or each.arg_name in notes or not each.description:
            continue
        words = r"\s+".join(map(re.escape, each.description.split()))
        start = rf"^[ \t]*(?:[:@]\w+ (?:[^:\n]* )?)?{re.escape(each.arg_name)}"
        entry = rf"{start}(?:(?: *\(.*?\))? *:(?:.*\n)??|\n)\s*{words}[ \t]*$"
        rest = re.sub(entry, "\0", rest, count=1, flags=re.M)
        remark = "" if _ONLY_A_TYPE.fullmatch(each.type_name or "") else f"({each.type_name}) "
        notes[each.arg_name] = remark + each.description
    rest = _EMPTY_SECTION.sub("", rest).replace("\0\n", "")
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), notes
