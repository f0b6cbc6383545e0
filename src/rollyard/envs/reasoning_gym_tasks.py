"""Generating and scoring reasoning-gym's tasks. This runs in a `LibraryProcess`, and never in ours.

Some generators follow the order of a set, draw from the global generators, print or write files.
Some scorers take hours over an answer such as `9**9**9`.
"""

import ast
import json
import math
import pickle
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any

import cloudpickle
from reasoning_gym.factory import DATASETS, create_dataset  # type: ignore[import-untyped]
from reasoning_gym.utils import SYSTEM_PROMPTS, extract_answer  # type: ignore[import-untyped]

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.options import parse_options
from rollyard.envs.global_state import GlobalState

SIZE = 500
"""The library's default size of a dataset. A few draw all their tasks at once, so it matters."""

_EXAMPLES = ("possible_answer", "example_correct_answer", "example_answer")
"""Where a task that has many right answers keeps one, in its metadata."""
_USE_EVAL = ("binary_matrix", "n_queens", "spiral_matrix", "string_insertion")
_USE_SYMPY = (
    *("countdown", "puzzle24", "polynomial_multiplication"),
    *("simple_integration", "intermediate_integration"),
)
_ARITHMETIC = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
_TRIGONOMETRY = ("sin", "cos", "tan", "cot", "sec", "csc")
_FUNCTIONS = {"sqrt", "cbrt", "root", "exp", "log", "ln", "abs", "Abs", "Rational", "factorial"} | {
    f"{arc}{name}{h}" for name in _TRIGONOMETRY for arc in ("", "a") for h in ("", "h")
}

for _name in _USE_EVAL:
    # They hand the answer to `eval`, only to read a list from it.
    vars(import_module(DATASETS[_name][0].__module__))["eval"] = ast.literal_eval


def instructions(name: str, options: Mapping[str, Any]) -> str:
    """Return the library's system prompt, once the name and options are known to be sound."""
    _checked(name, pickle.dumps(options))
    return SYSTEM_PROMPTS["default"].strip()


def generate(name: str, options: Mapping[str, Any], seed: int) -> tuple[str, str | None, bytes]:
    """Return a seed's question, a right answer if the library has one, and its whole entry."""
    dataset = _dataset(name, pickle.dumps(options), seed - seed % SIZE)
    with GlobalState(seed).active():
        entry = dataset[seed % SIZE]
    answers = (entry["answer"], *map(entry["metadata"].get, _EXAMPLES))
    answer = next((each for each in answers if each is not None), None)
    written = answer if isinstance(answer, str | None) else json.dumps(answer)
    return entry["question"], written, cloudpickle.dumps(entry)


def score(name: str, options: Mapping[str, Any], seed: int, pickled: bytes, reply: str) -> float:
    """Return the library's score for a reply, or 0 if its scorer cannot give one."""
    dataset, entry = (
        _dataset(name, pickle.dumps(options), seed - seed % SIZE),
        pickle.loads(pickled),
    )
    tagged = extract_answer(reply)
    answer = reply.strip() if tagged is None else tagged
    if entry["metadata"].get("source_dataset", name) in _USE_SYMPY and not _is_formula(answer):
        answer = None  # SymPy would run it as Python.
    with suppress(Exception), GlobalState(seed).active():
        if math.isfinite(found := float(dataset.score_answer(answer, entry))):
            return found
    return 0.0


@lru_cache(maxsize=64)
def _checked(name: str, options: bytes) -> None:
    _dataset(name, options, 0)


@lru_cache(maxsize=8)
def _dataset(name: str, options: bytes, seed: int) -> Any:
    if name not in DATASETS:
        hint = did_you_mean(name, DATASETS) or f" It has: {', '.join(sorted(DATASETS))}."
        raise UsageError(f"reasoning-gym has no dataset '{name}'.{hint}")
    given = pickle.loads(options)
    if given.keys() & {"seed", "size"}:
        raise UsageError("reasoning-gym takes no seed or size here. Choose tasks with --seeds.")
    typed = parse_options(DATASETS[name][1], f"reasoning-gym:{name}", given) if given else {}
    try:
        with GlobalState(seed).active():
            return create_dataset(name, seed=seed, size=SIZE, **{key: typed[key] for key in given})
    except (AssertionError, ValueError, TypeError) as error:
        raise UsageError(f"reasoning-gym cannot make '{name}': {error}") from None


def _is_formula(text: str) -> bool:
    """Return whether text has only numbers, names, arithmetic and the usual functions."""
    try:
        return all(map(_belongs_in_formula, ast.walk(ast.parse(text, mode="eval"))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _belongs_in_formula(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=int() | float()) | ast.Name():
            return True
        case ast.Call(func=ast.Name(id=function)):
            return function in _FUNCTIONS
    return isinstance(node, _ARITHMETIC)
