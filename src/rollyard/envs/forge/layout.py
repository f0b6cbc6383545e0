"""Finding the code in a submission, however a model has laid it out."""

import ast
import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import islice

from rollyard.envs.forge.syntax import (
    DEFINITIONS,
    IMPORTS,
    bound,
    completed,
    mentioned,
    needed,
    statements_of,
)

_OPENING = re.compile(r"(?:^[ \t>]*|[ \t:])(```+|~~~+)[ \t{.]*+([\w+-]*+)[^\n`]*+\n", re.M)
_PYTHON = re.compile(r"(i?py(thon)?[\d.]*)?", re.I)
_START = re.compile(
    r"^(?:(?:async )?def \w+ ?\(|class \w+.*:|import \w|from \S+ import |@\w)", re.M
)
_PROSE = re.compile(
    r"^(?:[*_]*[A-Z][\w']*[,*_]*(?:(?: [\w`'(]\S*){2}.*|(?: \w+)?[.:!]\**)|</?\w+>|\[/?[A-Z]+\]"
    r"|(?:[-*]|\d+\.) \S.*|```+)[ \t]*$",
    re.M,
)
"""A sentence, a heading, an item of a list, or a tag around code."""
_MOST_ENDS = 20
"""How many places are tried as the end of a piece of code. Each costs a parse."""
_MOST_BLOCKS = 50


def unfenced(text: str) -> str:
    """Return the code in a reply, without Markdown, prose, or examples of its use."""
    text = text.replace("\r\n", "\n").lstrip("\N{BYTE ORDER MARK}")
    if _statements(text) is not None:
        return text
    _, thought, answer = text.rpartition("</think>")
    if thought and (_START.search(answer) or _OPENING.search(answer)):
        return unfenced(answer)
    # A model whose prompt opened the fence writes only the end of it.
    head, fence, _ = text.partition("\n```")
    if fence and text.count("```") % 2 and _START.search(head) and _statements(head):
        return f"{head}\n"
    if blocks := [*islice(_blocks(text), _MOST_BLOCKS)]:
        return _joined(blocks)
    bare = text.strip()
    return bare.strip("`") if bare[:1] == bare[-1:] == "`" else _without_prose(text)


def sources_of(code: str, entry_point: str = "", stub: str = "") -> list[str]:
    """Return what to run, in order. With a stub, the code may be only the function's body."""
    whole = code if statements_of(code) is not None else textwrap.dedent(code)
    if not stub:
        return [whole]
    if (statements := statements_of(whole)) is None:
        is_whole = bool(re.search(rf"^def {entry_point}\b", whole, re.M))
    else:
        returns = any(map(_returns, statements))
        is_whole = entry_point in bound(*statements) and not returns
    return [completed(stub), whole] if is_whole else [f"{stub.rstrip()}\n{_indented(code, stub)}"]


def _returns(node: ast.AST) -> bool:
    return isinstance(node, ast.Return) or (
        not isinstance(node, DEFINITIONS) and any(map(_returns, ast.iter_child_nodes(node)))
    )


def _statements(code: str) -> list[ast.stmt] | None:
    found = statements_of(code)
    return statements_of(textwrap.dedent(code)) if found is None else found


def _blocks(text: str) -> Iterator[str]:
    """Yield each fenced block of Python. A fence inside a string does not end one."""
    at = 0
    while opening := _OPENING.search(text, at):
        rest, is_python = text[opening.end() :], _PYTHON.fullmatch(opening[2])
        closing = rf"^[ \t]*{opening[1]}[`~]*|{opening[1]}(?!\S)"
        ends = [each.span() for each in islice(re.finditer(closing, rest, re.M), _MOST_ENDS)]
        whole = (end for end in ends if not is_python or _statements(rest[: end[0]]) is not None)
        stop, after = next(whole, ends[0] if ends else (len(rest), len(rest)))
        if is_python:
            yield rest[:stop]
        at = opening.end() + after


def _joined(blocks: list[str]) -> str:
    """Return the blocks that define something or that those need, or else the first."""
    defining = [at for at, code in enumerate(blocks) if _defines(code)]
    defining = [at for at in defining if at == defining[0] or not _is_test(blocks[at])]
    # One that does not parse may be a sketch, if another defines all that it does.
    sound = bound(*(each for at in defining for each in _statements(blocks[at]) or ()))
    for at in [at for at in defining if _statements(blocks[at]) is None]:
        if sound and sound >= {*re.findall(r"^(?:def|class) (\w+)", blocks[at], re.M)}:
            defining.remove(at)
    if not defining:
        return blocks[0]
    wanted = needed(*(each for at in defining for each in _statements(blocks[at]) or ()))
    kept = [
        code
        for at, code in enumerate(blocks)
        if at in defining or _prepares(_statements(code), wanted, at < defining[-1])
    ]
    return kept[0] if len(kept) == 1 else "\n".join(sources_of(code)[0] for code in kept)


def _defines(code: str) -> bool:
    if (statements := _statements(code)) is None:
        return bool(re.search(r"^[ \t]*(def|class) \w", code, re.M))
    return any(
        isinstance(node, DEFINITIONS) or isinstance(getattr(each, "value", None), ast.Lambda)
        for each in statements
        for node in ast.walk(each)
    )


def _is_test(code: str) -> bool:
    """Return whether a block tries out the solution, as a file of its own would."""
    statements = _statements(code) or []
    names = [each.name for each in statements if isinstance(each, DEFINITIONS)]
    return bool(names) and (
        all(re.match(r"test|Test|main$", name) for name in names)
        or any(map(_is_foreign, statements))
    )


def _is_foreign(statement: ast.stmt) -> bool:
    match statement:
        case ast.ImportFrom(module=str(module)) | ast.Import(names=[ast.alias(name=module), *_]):
            return module.partition(".")[0] not in sys.stdlib_module_names
    return False


def _prepares(statements: list[ast.stmt] | None, wanted: set[str], is_before: bool) -> bool:
    """Return whether a block sets up names for the definitions, as imports and constants do."""
    if not statements:
        return False
    if all(isinstance(each, IMPORTS) for each in statements):
        return is_before or not any(map(_is_foreign, statements))
    return bool(bound(*statements) & wanted) and "print" not in mentioned(*statements)


def _without_prose(text: str) -> str:
    """Return the code between sentences, or the text as it is if that leaves no Python."""
    if first := _START.search(text):
        above = [*_PROSE.finditer(text, 0, first.start())]
        code = text[above[-1].end() :] if above else text
        ends = [each.start() for each in islice(_PROSE.finditer(code), _MOST_ENDS)]
        return next((code[:end] for end in (None, *ends) if statements_of(code[:end])), text)
    return text


def _indented(body: str, stub: str) -> str:
    """Return a body at the stub's depth. A reply that was stripped has lost its first indent."""
    first, second, *_ = [*filter(str.strip, body.splitlines()), " ", ""]
    last = stub.rstrip().rpartition("\n")[2]
    indent = last[: len(last) - len(last.lstrip())] + ("    " if last.endswith(":") else "")
    indent = indent or "    "
    opens, depth = first.rstrip().endswith(":"), len(second) - len(second.lstrip())
    stripped = depth == 4 + 4 * opens and first.rstrip()[-1:] not in "([{,\\"
    choices = [f"    {body.lstrip()}"] if stripped else []
    choices.append(textwrap.indent(body, "    "))
    choices = [body] if first[0].isspace() else choices
    choices.append(textwrap.indent(textwrap.dedent(body), indent))
    return next((c for c in choices if statements_of(f"{stub.rstrip()}\n{c}")), choices[0])
