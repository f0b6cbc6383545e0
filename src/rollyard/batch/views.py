"""Any engine as a Gymnasium environment, and as a vector of them."""

from typing import Any

import numpy as np
from gymnasium import Env, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rollyard.batch.engine import Engine
from rollyard.batch.options import LAST_SEED, one_of, whole_number
from rollyard.batch.records import Array
from rollyard.batch.worlds import Autoreset, Results, Worlds
from rollyard.core.errors import UsageError
from rollyard.util.machine import cores

Info = dict[str, Any]

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 5}
_AUTORESETS = {
    AutoresetMode.NEXT_STEP: Autoreset.NEXT_STEP,
    AutoresetMode.SAME_STEP: Autoreset.SAME_STEP,
}


class SingleView(Env[Any, int]):
    """One world as a Gymnasium `Env`. It plays as a `BatchView` world with the same seed does."""

    metadata = _METADATA

    def __init__(self, engine: Engine, render_mode: str | None) -> None:
        self.render_mode = _render_mode(render_mode)
        self.observation_space = engine.observation_space
        self.action_space = spaces.Discrete(engine.actions)  # type: ignore[assignment]
        self._worlds = Worlds(engine, 1, Autoreset.NEVER, threads=1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        _reject_options(options)
        seed = None if seed is None else whole_number("seed", seed, 0, LAST_SEED)
        super().reset(seed=seed)
        results = self._worlds.reset(_first_seeds(self._worlds, [seed], self.np_random))
        return _observation(results.observations[0]), self._info(results)

    def step(self, action: int) -> tuple[Any, float, bool, bool, Info]:
        given: Any = action
        if getattr(given, "shape", None) == ():
            given = given.item()
        action = whole_number("action", given, 0, self._worlds.engine.actions - 1)
        results = self._worlds.step(np.array([action], np.int64))
        return (
            _observation(results.observations[0]),
            results.rewards.item(),
            results.terminated.item(),
            results.truncated.item(),
            self._info(results),
        )

    def render(self) -> Any:
        return self._worlds.render()[0] if self.render_mode else None

    def snapshot(self) -> bytes:
        return self._worlds.snapshot()

    def restore(self, snapshot: bytes) -> None:
        self._worlds.restore(snapshot)

    def action_masks(self) -> Array:
        """Return which actions are allowed, under the name that sb3-contrib looks for."""
        engine = self._worlds.engine
        if "action_mask" in (engine.info.names or ()):
            return self._worlds.look().infos[0]["action_mask"].astype(np.bool_)
        mask = (
            np.ones(engine.actions, np.bool_) if engine.action_mask is None else engine.action_mask
        )
        return mask.copy()

    def _info(self, results: Results) -> Info:
        engine, record = self._worlds.engine, results.infos[0]
        info: Info = {} if engine.action_mask is None else {"action_mask": self.action_masks()}
        for name in record.dtype.names:
            value = record[name]
            if name in engine.labels:
                info[name] = dict(zip(engine.labels[name], value.tolist(), strict=True))
            elif name not in engine.categories:
                info[name] = value if value.ndim else value.item()
            elif category := engine.categories[name][value]:
                info[name] = category
        return info


class BatchView(VectorEnv[Any, Any, Array]):
    """Many worlds as a Gymnasium `VectorEnv`. No array that it returns is written to again."""

    def __init__(
        self,
        engine: Engine,
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        threads: int | None,
        render_mode: str | None,
    ) -> None:
        name = autoreset_mode.value if isinstance(autoreset_mode, AutoresetMode) else autoreset_mode
        mode = AutoresetMode(one_of("autoreset_mode", name, [each.value for each in _AUTORESETS]))
        threads = cores() if threads is None else whole_number("threads", threads, 1, 1024)
        self.num_envs = whole_number("num_envs", num_envs, 1, 2**20)
        self.metadata = {**_METADATA, "autoreset_mode": mode}
        self.render_mode = _render_mode(render_mode)
        self.single_observation_space = engine.observation_space
        self.single_action_space = spaces.Discrete(engine.actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._worlds = Worlds(engine, self.num_envs, _AUTORESETS[mode], threads)
        self._everyone = np.ones(self.num_envs, np.bool_)
        self._everyone.flags.writeable = False
        self._masks = {
            name: dict.fromkeys([f"_{key}" for key in keys]) for name, keys in engine.labels.items()
        }
        self._names = {name: np.array(each, object) for name, each in engine.categories.items()}
        self._is_named = {name: each.astype(np.bool_) for name, each in self._names.items()}
        self._constants: Info = {}
        if engine.action_mask is not None:
            shape = self.num_envs, engine.actions
            self._constants["action_mask"] = np.broadcast_to(engine.action_mask, shape)
            self._constants["_action_mask"] = self._everyone

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: Info | None = None
    ) -> tuple[Any, Info]:
        """Reset every world. World `i` starts on `seed + i`, or on `seed[i]`."""
        _reject_options(options)
        seeds: list[int | None] = [None] * self.num_envs
        if isinstance(seed, list | tuple | range | np.ndarray):
            if len(seed) != self.num_envs:
                raise UsageError(f"got {len(seed)} seeds. Give one, or {self.num_envs}.")
            seeds = [s if s is None else whole_number("seed", s, 0, LAST_SEED) for s in seed]
        elif seed is not None:
            seed = whole_number("seed", seed, 0, LAST_SEED + 1 - self.num_envs)
            seeds = list(range(seed, seed + self.num_envs))
            super().reset(seed=seed)
        results = self._worlds.reset(_first_seeds(self._worlds, seeds, self.np_random))
        return _observation(results.observations), self._info(results.infos, self._everyone)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Info]:
        results = self._worlds.step(self._checked(actions))
        info = self._info(results.infos, self._everyone)
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            info |= self._finals(results)
        observations = _observation(results.observations)
        return observations, results.rewards, results.terminated, results.truncated, info

    def render(self) -> Any:
        return tuple(self._worlds.render()) if self.render_mode else None

    def snapshot(self) -> bytes:
        """Return the state of every world, with the seeds of the episodes to come."""
        return self._worlds.snapshot()

    def restore(self, snapshot: bytes) -> None:
        self._worlds.restore(snapshot)

    def _checked(self, actions: Any) -> Array:
        given, count = np.asarray(actions), self._worlds.engine.actions
        if given.shape != (self.num_envs,) or given.dtype.kind not in "iu":
            raise UsageError(
                f"actions must be whole numbers of shape ({self.num_envs},), "
                f"not {given.dtype} of shape {given.shape}."
            )
        checked = given.astype(np.int64)
        unsigned = checked.view(np.uint64)  # So that a negative action is a large one.
        if unsigned[worst := unsigned.argmax()] >= count:
            raise UsageError(
                f"an action must be from 0 to {count - 1}, but world {worst} got {given[worst]}."
            )
        return checked

    def _info(self, records: Array, mask: Array) -> Info:
        """Return `info` in Gymnasium's form, where `_key` says which worlds have a `key`."""
        labels = self._worlds.engine.labels
        info = dict(self._constants)
        for name in records.dtype.names or ():
            info[name], info[f"_{name}"] = records[name], mask
            if name in labels:
                columns = dict.fromkeys(self._masks[name], mask)
                columns.update(zip(labels[name], info[name].T, strict=False))
                info[name] = columns
            elif name in self._names:
                info[f"_{name}"] = mask & self._is_named[name].take(info[name])
                info[name] = self._names[name].take(info[name])
        return info

    def _finals(self, results: Results) -> Info:
        """Return `final_obs` and `final_info` for the worlds whose episodes just ended."""
        has_ended = results.terminated | results.truncated
        ended = has_ended.nonzero()[0]
        if len(ended) == 0:
            return {}
        observations = np.empty(self.num_envs, object)
        for i, final in zip(ended.tolist(), results.final_observations[ended], strict=True):
            observations[i] = _observation(final)
        return {
            "final_obs": observations,
            "_final_obs": has_ended,
            "final_info": self._info(results.final_infos, has_ended),
            "_final_info": has_ended,
        }


def _observation(rows: Any) -> Any:
    names = rows.dtype.names
    return rows if names is None else {name: _observation(rows[name]) for name in names}


def _first_seeds(
    worlds: Worlds, seeds: list[int | None], rng: np.random.Generator
) -> list[int | None]:
    """Return the seeds, with a random one for each world that was never given any."""
    if worlds.has_begun:
        return seeds
    return [int(rng.integers(2**63)) if seed is None else seed for seed in seeds]


def _render_mode(mode: str | None) -> str | None:
    return None if mode is None else one_of("render_mode", mode, ["rgb_array"])


def _reject_options(options: Info | None) -> None:
    if options:
        raise UsageError(
            f"reset() takes no options, but got {options!r}. Give options to make() or make_vec()."
        )
