"""Splitting a module of tests, such as HumanEval's `check`, into tests that each have a verdict."""

import ast
from collections.abc import Sequence

from rollyard.envs.forge.syntax import DEFINITIONS, bound, mentioned, parsed, unparsed, using


def split(module: list[ast.stmt], entry_point: str) -> tuple[list[ast.stmt], list[str]]:
    """Return the statements that set up, and the tests."""
    checks = [each for each in module if isinstance(each, ast.FunctionDef) and each.name == "check"]
    if _cases(module) and not checks:
        return [], [unparsed(module)]
    module = [*module, *_calls_left_out(module)]
    functions = [each for each in module if isinstance(each, DEFINITIONS)]
    solution = {entry_point, "candidate"}
    solution |= bound(*using(functions, solution))
    # The harness calls `check`, so a row's own call would only repeat each test.
    checking = {"check", *bound(*using(functions, {"check"}))} if checks else set()
    steps = [each for each in module if each not in functions and not mentioned(each) & checking]
    first = next((at for at, each in enumerate(steps) if mentioned(each) & solution), len(steps))
    setup = [each for each in module if each in functions or each in steps[:first]]
    body = [*(_body_of(checks[-1]) if checks else ()), *steps[first:]]
    return setup, _tests_in(body, functions, solution)


def with_calls(test: str) -> str:
    """Return a test that also runs the functions and cases which it leaves to a test runner."""
    return "\n".join((test, *map(ast.unparse, _calls_left_out(parsed(test)))))


def _calls_left_out(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    used = mentioned(*statements)
    functions = (each for each in statements if isinstance(each, ast.FunctionDef))
    names = (f.name for f in functions if f.name.startswith("test") and f.name not in used)
    calls = [f"{name}()" for name in names]
    attributes = {getattr(node, "attr", None) for each in statements for node in ast.walk(each)}
    if (cases := _cases(statements)) and not (attributes | used) & {"main", "TextTestRunner"}:
        calls.append(f"__import__('unittest').main(defaultTest={cases})")
    return parsed("\n".join(calls))


def _cases(statements: Sequence[ast.stmt]) -> list[str]:
    classes = (each for each in statements if isinstance(each, ast.ClassDef))
    return [c.name for c in classes if any(ast.unparse(b).endswith("TestCase") for b in c.bases)]


def _body_of(check: ast.FunctionDef) -> list[ast.stmt]:
    """Return statements that do what `check(candidate)` does: its own, if they can stand alone."""
    names = [each.arg for each in check.args.args]
    if len(names) > 1 or check.decorator_list or any(map(_needs_a_function, check.body)):
        return parsed("check(candidate)")
    return [*parsed("".join(f"{n} = candidate" for n in names if n != "candidate")), *check.body]


def _needs_a_function(node: ast.AST) -> bool:
    if isinstance(node, DEFINITIONS):
        return any(isinstance(each, ast.Nonlocal) for each in ast.walk(node))
    return isinstance(node, ast.Return) or any(map(_needs_a_function, ast.iter_child_nodes(node)))


def _tests_in(
    statements: list[ast.stmt], functions: Sequence[ast.stmt], solution: set[str]
) -> list[str]:
    """Return a test for each assertion on the function. One such as `assert True` is no test."""
    helpers = [*functions, *(each for each in statements if isinstance(each, DEFINITIONS))]
    asserting = bound(*filter(_asserts, helpers))
    asserting |= bound(*using(helpers, asserting))
    aliases = [
        s for s in statements if isinstance(getattr(s, "value", None), ast.Name | ast.Lambda)
    ]
    solution = solution | bound(*using([*helpers, *aliases], solution))
    tests: list[str] = []
    gathered: list[ast.stmt] = []
    for statement in statements:
        gathered.append(statement)
        asserts = _asserts(statement) or mentioned(statement) & asserting
        run = [each for each in gathered if each not in helpers and each not in aliases]
        if asserts and statement not in helpers and mentioned(*run) & solution:
            tests.append(unparsed(gathered))
            gathered = []
    if tests and gathered:  # These may assert more of an answer that the last test kept.
        tests[-1] += f"\n{unparsed(gathered)}"
    if not tests and mentioned(*gathered) & solution:
        return [unparsed(gathered)]
    return tests


def _asserts(statement: ast.stmt) -> bool:
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Attribute) and node.attr.startswith("assert"))
        for node in ast.walk(statement)
    )
