"""Turning a row of HumanEval, of MBPP or of our own format into a task."""

import ast
from copy import copy

from pydantic import BaseModel, ConfigDict, Field

from rollyard.envs.forge.splitting import split, with_calls
from rollyard.envs.forge.syntax import (
    DEFINITIONS,
    IMPORTS,
    bound,
    completed,
    mentioned,
    parsed,
    statements_of,
    unparsed,
    using,
)
from rollyard.envs.forge.written import Sources, Written
from rollyard.util.json import JsonObject

FORMATS = (
    "Forge reads HumanEval (prompt, entry_point, canonical_solution, test), MBPP (text, code, "
    "test_list) and its own format (description, entry_point, reference, tests)"
)


class _Published(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task_id: str = ""
    split: str | None = None


class _HumanEval(_Published):
    prompt: str
    entry_point: str
    canonical_solution: str
    test: str


class _Mbpp(_Published):
    prompt: str = ""
    text: str = ""
    code: str
    test_list: Sources = Field(min_length=1)
    test_imports: Sources = []
    test_setup_code: str = ""


COLUMNS = {name for model in (Written, _HumanEval, _Mbpp) for name in model.model_fields}


def task_of(row: JsonObject) -> Written:
    """Return a row's task. A bad row raises `ValidationError`, `SyntaxError` or `ValueError`."""
    row = {name: value for name, value in row.items() if value is not None}
    if row.keys() >= {"reference", "tests"}:
        task = Written.model_validate(row)
    elif "test_list" in row or ("code" in row and "test" not in row):
        task = _from_mbpp(_Mbpp.model_validate(row))
    elif row.keys() & {"canonical_solution", "test"}:
        task = _from_human_eval(_HumanEval.model_validate(row))
    else:
        task = Written.model_validate(row)
    parsed(completed(task.stub))
    _require_use(task)
    return task.model_copy(update={"tests": [*map(with_calls, task.tests)]})


def _require_use(task: Written) -> None:
    """Refuse a test that uses neither the solution, nor a name that has had to do with it."""
    setup = parsed(task.setup)
    reference = [each for each in parsed(task.reference) if not isinstance(each, IMPORTS)]
    reached = {task.entry_point, "candidate"} | (bound(*reference) - bound(*setup))
    for test in (None, *task.tests):
        statements = setup if test is None else parsed(test)
        if found := using(statements, reached):
            reached |= bound(*found) | mentioned(*found)
        elif test is not None:
            raise ValueError(f"a test never uses {task.entry_point}, so any code would pass it")


def _from_human_eval(row: _HumanEval) -> Written:
    around, tests = split(parsed(row.test), row.entry_point)
    if not tests:
        raise ValueError(f"its test defines no check(candidate) that uses {row.entry_point}")
    task = Written(
        id=row.task_id,
        split=row.split,
        description=row.prompt,
        entry_point=row.entry_point,
        reference=row.canonical_solution,
        tests=tests,
        setup=unparsed(around),
    )
    if row.entry_point not in bound(*statements_of(completed(row.prompt)) or ()):
        return task  # Its prompt is words, and its solution is whole.
    is_body = row.entry_point not in bound(*statements_of(row.canonical_solution) or ())
    head = row.prompt if is_body else f"{completed(row.prompt)}\n"
    if statements_of(head + row.canonical_solution) is None:
        head += "\n"
    return task.model_copy(
        update={
            "description": f"Complete this function.\n\n```python\n{row.prompt.strip()}\n```",
            "reference": head + row.canonical_solution,
            "stub": row.prompt,
        }
    )


def _from_mbpp(row: _Mbpp) -> Written:
    setup = "\n".join((*row.test_imports, row.test_setup_code))
    in_tests = mentioned(*(each for test in row.test_list for each in parsed(test)))
    used = in_tests | (mentioned(*parsed(setup)) - bound(*parsed(setup)))
    shown = {
        name: each
        for each in parsed(row.code)
        if isinstance(each, DEFINITIONS) or isinstance(getattr(each, "value", None), ast.Lambda)
        for name in bound(each) & used
    }
    if not shown:
        raise ValueError("its tests call no function that its code defines")
    return Written(
        id=row.task_id,
        split=row.split,
        description=row.prompt or row.text,
        entry_point=max(
            reversed(shown), key=lambda n: (not isinstance(shown[n], ast.ClassDef), n in in_tests)
        ),
        reference=row.code,
        tests=row.test_list,
        example="\n".join(_outline(name, each) for name, each in shown.items()),
        setup=setup,
    )


def _outline(name: str, definition: ast.stmt) -> str:
    """Return what a coder must know to define it: a signature, or a class's fields and methods."""
    if isinstance(definition, ast.ClassDef):
        outline = copy(definition)
        outline.body = [
            parsed(_outline(each.name, each))[0]
            if isinstance(each, DEFINITIONS) and not _sets_fields(each)
            else each
            for each in definition.body
        ]
        return ast.unparse(outline)
    function: ast.FunctionDef = getattr(definition, "value", definition)  # type: ignore[arg-type]
    opening = "async def" if isinstance(function, ast.AsyncFunctionDef) else "def"
    return f"{opening} {name}({ast.unparse(function.args)}): ..."


def _sets_fields(method: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    return method.name == "__init__" and all(isinstance(e, ast.Assign) for e in method.body)
