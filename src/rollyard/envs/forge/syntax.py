"""Questions about Python source, answered without running it."""

import ast
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

_quiet = threading.Lock()
"""The filters for warnings are the whole process's."""


def parsed(source: str) -> list[ast.stmt]:
    with _quiet, warnings.catch_warnings(action="ignore"):  # Published code has odd escapes.
        return ast.parse(source).body


def statements_of(text: str) -> list[ast.stmt] | None:
    """Return the statements, or None if the text is not Python."""
    try:
        return parsed(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def unparsed(statements: Iterable[ast.stmt]) -> str:
    return "\n".join(map(ast.unparse, statements))


def mentioned(*trees: ast.AST) -> set[str]:
    """Return every variable name that appears in these trees."""
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def bound(*statements: ast.AST) -> set[str]:
    """Return the names that these define or import in their own scope."""
    return {name for each in statements for name in _bound(each)}


def needed(*statements: ast.stmt) -> set[str]:
    """Return the names that these read and never bind, in any scope."""
    nodes = [node for each in statements for node in ast.walk(each)]
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    return mentioned(*statements) - parameters - {n for node in nodes for n in _own(node)}


def using(statements: Sequence[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """Return the statements that use one of the names, if only through each other."""
    found: list[ast.stmt] = []
    while (more := [each for each in statements if mentioned(each) & names]) != found:
        names, found = names | bound(*more), more
    return found


def completed(stub: str) -> str:
    """Return a function's head with a body, which it lacks if it has no docstring."""
    endings = ("", "\n    pass", "\n        pass")
    whole = (stub.rstrip() + ending for ending in endings)
    return next((each for each in whole if statements_of(each) is not None), stub)


def _bound(node: ast.AST) -> Iterator[str]:
    yield from _own(node)
    if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _own(node: ast.AST) -> Iterator[str]:
    if isinstance(node, DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
