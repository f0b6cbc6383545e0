"""Checking the options that depend on who plays: a program, and the limits on an episode."""

import math
from collections.abc import Iterable
from dataclasses import fields

from rollyard.core.errors import UsageError
from rollyard.core.policy import Policy
from rollyard.core.record import EpisodeLimits
from rollyard.rollout.programs.program import Program, described
from rollyard.runs.options import RunOptions
from rollyard.util.files import expanded
from rollyard.util.redaction import has_key
from rollyard.util.text import encodable, read_text


def limits_of(options: RunOptions, policies: Iterable[Policy]) -> EpisodeLimits | None:
    """Return the limits that the options set on an episode, or None if they set none."""
    values = {each.name: options.get(each.name) for each in fields(EpisodeLimits)}
    given = {name: value for name, value in values.items() if value is not None}
    is_cheap = all(each.cheap for each in policies)
    for name, value in given.items():
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UsageError(f"{name} is {value!r}. Give a number above 0.")
        if is_cheap:
            raise UsageError(
                f"--{name.replace('_', '-')} is for a model, a program or a run on a task app. "
                "Leave it out, or use --max-turns."
            )
    return EpisodeLimits(**given) if given else None  # type: ignore[arg-type]


def check_program(program: Program, policy: Policy, ray: bool | str) -> None:
    """Raise `UsageError` unless the program can play with this policy behind it."""
    from rollyard.policies.language import LanguagePolicy

    described(program)
    if not isinstance(policy, LanguagePolicy):
        raise UsageError(
            f"a program needs a language model behind it, and the policy is {policy.name}. Give "
            "--policy PROVIDER:MODEL, or --model with --inference-url."
        )
    if policy.model_settings.history is not None:
        raise UsageError("a program keeps its own history. Leave out --history.")
    if ray:
        raise UsageError("a program runs on this machine, so it cannot use --ray. Leave that out.")


def instructions_in(given: object) -> str | None:
    """Return the instructions that were given as text, or as `@FILE`; or None if none were."""
    if not isinstance(given, str | None):
        raise UsageError(f"instructions is {repr(given)[:60]}. Give text, or @FILE.")
    if not given:
        return given
    text = encodable(given)
    if given.startswith("@"):
        text = read_text(expanded(given[1:])).replace("\r\n", "\n").strip()
        if not text:
            raise UsageError(f"{given[1:]} is empty. Write the instructions there.")
    if has_key(text):
        raise UsageError("the instructions hold a key, and they are stored. Take it out.")
    return text
