"""Making a Gymnasium environment, alone or as a vector, with the wrappers that an option names."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from rollyard.core.errors import UsageError, did_you_mean

Wrappers = Sequence[str | dict[str, Any]]
"""Each is a class's name; or a table with that under `name`, and the class's arguments."""


@dataclass(frozen=True)
class GymMaker:
    """A registered environment's id, with its options and wrappers."""

    id: str
    options: Mapping[str, Any]
    wrappers: Wrappers

    def single(self) -> gymnasium.Env[Any, Any]:
        """Return one environment. One that is registered only as a vector is a vector of one."""
        try:
            if (spec := self._spec()) and spec.entry_point is None:
                env: gymnasium.Env[Any, Any] = _OneOfVector(self.vector(1))
                env.spec = spec
            else:
                env = gymnasium.make(self.id, disable_env_checker=True, **self.options)
        except (gymnasium.error.Error, TypeError, ImportError) as error:
            reason = str(error).partition(" was raised from")[0]
            raise UsageError(f"Gymnasium cannot make '{self.id}': {reason}") from None
        for wrapper in self.wrappers:
            env = _wrapped(env, wrapper)
        return env

    def batch(self, count: int) -> VectorEnv[Any, Any, Any]:
        """Return that many environments, each of which plays the episode of its own seed."""
        return SyncVectorEnv([self.single] * count, autoreset_mode=AutoresetMode.SAME_STEP)

    def has_vector_like(self, env: gymnasium.Env[Any, Any]) -> bool:
        """Return whether a registered `vector_entry_point` can stand for this environment.

        It cannot with wrappers; nor if it lacks one of the options, has other spaces, or does not
        say when it resets its episodes.
        """
        if self.wrappers or not ((spec := self._spec()) and spec.vector_entry_point):
            return False
        with suppress(gymnasium.error.Error, TypeError, UsageError):
            vector = self.vector(1)
            vector.close()
            spaces = vector.single_observation_space, vector.single_action_space
            mode = AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.DISABLED))
            resets = mode is not AutoresetMode.DISABLED
            return resets and spaces == (env.observation_space, env.action_space)
        return False

    def vector(self, count: int) -> VectorEnv[Any, Any, Any]:
        """Return that many from the registered `vector_entry_point`."""
        return gymnasium.make_vec(self.id, count, "vector_entry_point", **self.options)

    def _spec(self) -> gymnasium.envs.registration.EnvSpec | None:
        module, _, name = self.id.rpartition(":")
        if module:
            import_module(module)
        return gymnasium.registry.get(name)


class _OneOfVector(gymnasium.Env[Any, Any]):
    """A vector environment of one, as a single environment."""

    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        self._vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._first(*self._vector.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, rewards, terminated, truncated, columns = self._vector.step(np.array([action]))
        seen, info = self._first(batch, columns)
        if (terminated[0] or truncated[0]) and "final_obs" in columns:
            seen = columns["final_obs"][0]
        return seen, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def close(self) -> None:
        self._vector.close()

    def _first(self, batch: Any, columns: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask = {"action_mask": columns["action_mask"][0]} if "action_mask" in columns else {}
        return deepcopy(next(iterate(self._vector.observation_space, batch))), mask


def _wrapped(env: gymnasium.Env[Any, Any], wrapper: str | dict[str, Any]) -> Any:
    arguments: dict[str, Any] = {"name": wrapper} if isinstance(wrapper, str) else dict(wrapper)
    if not isinstance(name := arguments.pop("name", None), str):
        raise UsageError('a wrapper has no name. Write it as {name = "CLASS", ARGUMENT = VALUE}.')
    cls = _wrapper_class(name)
    try:
        for key, parameter in inspect.signature(cls).parameters.items():
            if isinstance(arguments.get(key), list):
                arguments[key] = _as_annotated(arguments[key], str(parameter.annotation))
        return cls(env, **arguments)
    except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
        own = ", ".join([*inspect.signature(cls).parameters][1:]) or "none"
        raise UsageError(f"{name} cannot wrap it: {error}. Its arguments: {own}.") from None


def _as_annotated(given: list[Any], annotation: str) -> Any:
    """Return a list as the tuple or the array that a parameter takes, as TOML has neither."""
    if "tuple" in annotation.lower():
        return tuple(given)
    return np.array(given, np.float32) if "ndarray" in annotation.lower() else given


def _wrapper_class(name: str) -> Any:
    """Return the class of `MODULE:CLASS` or `MODULE.CLASS`; or of a bare name, Gymnasium's."""
    module, _, last = name.replace(":", ".").rpartition(".")
    try:
        home = import_module(module or "gymnasium.wrappers")
    except (ImportError, TypeError) as error:
        raise UsageError(f"the wrapper {name} cannot be imported: {error}.") from None
    classes = {
        key: value
        for key, value in vars(home).items()
        if isinstance(value, type) and issubclass(value, gymnasium.Wrapper)
    }
    if last not in classes:
        hint = did_you_mean(last, classes) or " Name one as MODULE:CLASS."
        raise UsageError(f"{home.__name__} has no Gymnasium wrapper '{last}'.{hint}")
    return classes[last]
