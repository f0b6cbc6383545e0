"""Checking what an author's method returns, and turning it into a `Step`."""

import math
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from rollyard.core.ask import Ask
from rollyard.core.errors import Fault
from rollyard.core.step import Observation, Step
from rollyard.util.json import plain


def as_step(value: object, culprit: str, *, numbers: bool = False) -> Step:
    """Return the step that the value stands for. Data is shown to the agent as JSON.

    A bare number is data only with `numbers`: from `reply` it is more likely meant as a reward.
    None is a forgotten `return`, and a tuple Gymnasium's form, so neither is taken.
    """
    if isinstance(value, Step):
        step, seen = value, value.observation
        usual = type(seen) is Observation and type(seen.text) is str and not step.parts
        usual = usual and not step.rewards
        if usual and math.isfinite(step.reward):
            return step
    elif isinstance(value, str | Observation) or _is_data(value, numbers):
        step = Step(value)  # type: ignore[arg-type]
    else:
        raise wrong_type(culprit, value, "a Step; or, with no reward, text, a dict or a list")
    if not isinstance(step.observation, Observation) and _is_data(step.observation, numbers):
        step.observation = Observation(_as_json(step.observation, culprit))
    if not isinstance(step.observation, Observation) or not isinstance(step.observation.text, str):
        raise wrong_type(culprit, step.observation, "text or an Observation in its Step")
    if not math.isfinite(step.reward):
        raise Fault("bad_reward", f"{culprit} gave a reward of {step.reward}, which is not finite.")
    for name, part in (step.parts or {}).items():
        finite(part, "bad_reward", f"reward part {name} of {culprit}")
    for name, reward in (step.rewards or {}).items():
        finite(reward, "bad_reward", f"the reward of {culprit} for {name}")
    return step


def finite(value: Any, cause: str, what: str) -> float:
    """Return the value as a float, or raise a `Fault` of that cause if it is not finite."""
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise Fault(cause, f"{what} is {value!r}, which is not a finite number.")
    return float(value)


def wrong_type(culprit: str, value: object, wanted: str) -> Fault:
    return Fault("bad_return", f"{culprit} gave a {type(value).__name__}. It must give {wanted}.")


def _is_data(value: Any, numbers: bool) -> bool:
    """Return whether the value is data that can be shown to the agent as JSON."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, int | float):
        return numbers
    if isinstance(value, list) and any(isinstance(each, Step | Observation) for each in value):
        return False
    record = is_dataclass(value) and not isinstance(value, type | Ask)
    return record or isinstance(value, dict | list | BaseModel)


def _as_json(value: object, culprit: str) -> str:
    try:
        return to_json(value, fallback=plain).decode()
    except PydanticSerializationError as error:
        raise Fault("not_json", f"what {culprit} gave cannot be shown as text: {error}") from None


def as_opening(value: object) -> Observation:
    """Return the observation that `reset` gave. It may also be a list of chat messages."""
    if value is None or isinstance(value, tuple):
        raise wrong_type("reset", value, "text, an Observation or a list of chat messages")
    if not (isinstance(value, list) and value and all(map(_is_message, value))):
        return as_step(value, "reset", numbers=True).observation
    messages = [{"role": each["role"], "content": each["content"]} for each in value]
    roles = [each["role"] for each in messages]
    turns = roles[roles[0] == "system" :]
    if turns != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        raise Fault(
            "bad_return",
            f"reset gave messages of the roles {', '.join(roles)[:200]}. After any system message, "
            "user and assistant must take turns, with the user first and last.",
        )
    if not all(isinstance(each["content"], str) for each in messages):
        raise Fault("bad_return", "reset gave a message whose content is not text. Give text.")
    seen = Observation("\n\n".join(f"{each['role']}: {each['content']}" for each in messages))
    seen.messages = messages
    return seen


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"role", "content"}
