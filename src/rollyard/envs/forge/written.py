"""A task whose tests are statements, and how its code is divided between the two sandboxes."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, Field

from rollyard.core.tasks import Task
from rollyard.envs.forge.syntax import (
    DEFINITIONS,
    IMPORTS,
    bound,
    completed,
    mentioned,
    needed,
    parsed,
    unparsed,
)


def _listed(value: object) -> object:
    """Return text as a list: the one that it spells, as a CSV cell does, or else of itself."""
    if not isinstance(value, str):
        return value
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        if isinstance(spelled := ast.literal_eval(value), list):
            return spelled
    return [value] if value.strip() else []


Sources = Annotated[list[str], BeforeValidator(_listed)]


class Written(Task):
    """A task whose tests are statements. They call it by `entry_point`, or `candidate`."""

    description: str
    entry_point: str = Field(pattern=r"^[^\W\d]\w*$")
    reference: str
    tests: Sources = Field(min_length=1)
    example: str = ""
    setup: str = ""
    """Run before the tests, on their side."""
    stub: str = ""
    """The function's head, which a submission may go on from. It is run before the submission."""

    def __hash__(self) -> int:
        return hash((self.id, self.reference))


@dataclass(frozen=True, slots=True)
class Division:
    """What each sandbox runs first, so that the two have the names that one program would."""

    setup: str = ""
    """For the tests' side."""
    shared: str = ""
    """The part of the setup that a submission may use too."""
    twins: tuple[str, ...] = ()
    """What both sides define. Instances of those that are classes cross as copies."""


@lru_cache(maxsize=256)
def divided(task: Written) -> Division:
    """Return the code that the tests' sandbox and the submission's each run first."""
    reference, stub = parsed(task.reference), parsed(completed(task.stub))
    own = parsed(task.setup) if task.stub in task.setup else [*stub, *parsed(task.setup)]
    setup = [
        each
        for each in own
        if not (isinstance(each, DEFINITIONS) and each.name == task.entry_point)
    ]
    used = mentioned(*setup, *(each for test in task.tests for each in parsed(test)))
    # Some tests use a module that only the published solution imports.
    imports = [e for e in reference if isinstance(e, IMPORTS) and bound(e) & (used | {"*"})]
    defined = bound(*(each for each in reference if not isinstance(each, IMPORTS)))
    future = [each for each in setup if getattr(each, "module", None) == "__future__"]
    shared = _shared(task, setup, reference)
    return Division(
        setup="\n".join(
            (
                unparsed([*future, *imports]),
                _unbinding({task.entry_point, *defined} if imports else set()),
                unparsed(each for each in setup if each not in future),
                _unbinding({task.entry_point}),
            )
        ),
        shared=unparsed(shared),
        twins=tuple(sorted(bound(*shared, *stub) & bound(*setup) - {task.entry_point})),
    )


def _shared(task: Written, setup: list[ast.stmt], reference: list[ast.stmt]) -> list[ast.stmt]:
    """Return the setup's imports, and what else the reference needs or the coder is told of.

    The rest stays with the tests, as it may hold their answers.
    """
    told = {*re.findall(r"\w+", f"{task.description} {task.example}"), *bound(*reference)}
    classes = {each.name for each in setup if isinstance(each, ast.ClassDef)}
    solution = bound(*reference) - bound(*setup) | {task.entry_point, "candidate"}
    offered = [each for each in setup if not needed(each) & solution]
    wanted, chosen = needed(*reference) | (classes & told), list[ast.stmt]()
    while (more := [each for each in offered if bound(each) & wanted]) != chosen:
        wanted, chosen = wanted | needed(*more), more
    return [each for each in offered if each in chosen or isinstance(each, IMPORTS)]


def _unbinding(names: set[str]) -> str:
    """Return code that takes names back from an `import *`, so that they are the submission's."""
    return "\n".join(f"globals().pop({name!r}, None)" for name in sorted(names))
