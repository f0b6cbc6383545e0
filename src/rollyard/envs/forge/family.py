"""A family of `solution(arr)` problems, of which a seed draws one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from string import Template
from textwrap import dedent
from typing import Any, Literal

from rollyard.envs.forge.inputs import Inputs


@dataclass(frozen=True, kw_only=True)
class Family:
    """A problem template, with its reference solution and some wrong ones.

    In the statement and in each source, `$name` stands for the parameter of that name.
    """

    name: str
    split: Literal["train", "eval"]
    statement: str
    reference: str
    wrong: tuple[str, ...]
    """Plausible mistakes, from the most blatant to the most subtle."""
    inputs: Inputs = field(default_factory=Inputs)
    parameters: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def drawn(self, rng: Random) -> "Family":
        """Return the family with a value put in for each parameter."""
        values = {name: rng.choice(choices) for name, choices in self.parameters.items()}

        def filled(text: str) -> str:
            return Template(dedent(text).strip()).substitute(values)

        return Family(
            name=self.name,
            split=self.split,
            statement=" ".join(filled(self.statement).split()),
            reference=filled(self.reference),
            wrong=tuple(map(filled, self.wrong)),
            inputs=self.inputs,
        )

    def answer(self, arr: list[int]) -> Any:
        """Return the reference's answer. It is our own code, so it runs outside the sandbox."""
        return _compiled(self.reference)([*arr])


@cache
def _compiled(source: str) -> Callable[[list[int]], Any]:
    names: dict[str, Any] = {}
    exec(source, names)
    return names["solution"]
