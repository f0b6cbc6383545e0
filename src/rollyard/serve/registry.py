"""The environments that a server offers, and what a caller may choose about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rollyard.core.env import Env, Isolation
from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.options import options_for_each, parse_options
from rollyard.core.record import Result
from rollyard.core.registry import spellings
from rollyard.core.spec import class_of
from rollyard.policies.find import Role, find_roles, spec_for
from rollyard.rollout.env_info import EnvInfo, inspect_env
from rollyard.rollout.env_pool import EnvPool
from rollyard.rollout.multi_agent_session import new_session
from rollyard.rollout.session import Session
from rollyard.serve.errors import ApiError
from rollyard.taskapp.messages import EnvConfig


@dataclass(frozen=True, slots=True)
class EpisodeConfig:
    """An environment as one caller asked for it. `ignored` names the fields that meant nothing."""

    env: EnvInfo
    max_turns: int | None = None
    max_steps: int | None = None
    ignored: tuple[str, ...] = ()

    def session(self, env_pool: EnvPool, seed: int, repeat: int | None = None) -> Session:
        """Return a new episode. With no `repeat`, no model is sent a seed, so each one differs."""
        pending = Result(run_id="", seed=seed, repeat=repeat or 0)
        runner, seating = env_pool.new(self.env.spec), self.env.roles.seating
        session = new_session(runner, pending, seating, self.max_turns, self.max_steps)
        session.seeds_models = repeat is not None
        return session


class EnvRegistry:
    """The served environments, by name. A caller's name is only looked up, and never loaded."""

    def __init__(self, envs: Sequence[EnvInfo]) -> None:
        self.envs = envs
        self._by_name: dict[str, EnvInfo] = {}
        for env in envs:
            if self._by_name.setdefault(env.spec.name.lower(), env) is not env:
                raise UsageError(f"two environments are named {env.spec.name}. Rename one.")
        for env in envs:
            taken = {"reset", "reply"} if env.briefing.replies else {"reset"}
            if clashes := taken.intersection(tool.name for tool in env.briefing.tools):
                name = next(iter(clashes))
                raise UsageError(f"MCP needs the name '{name}'. Rename {env.spec.name}'s tool.")
            for name in spellings(env.spec.name, env.spec.address):
                self._by_name.setdefault(name.lower(), env)

    @staticmethod
    async def of(
        envs: Sequence[str | type[Env]],
        options: Mapping[str, object],
        split: str | None,
        isolation: Isolation | None = None,
        roles: Mapping[str, Role] = {},
    ) -> EnvRegistry:
        """Load and inspect the environments that the operator named."""
        if not envs:
            raise UsageError("there is nothing to serve. Name at least one environment.")
        specs = (spec_for(e, own, split, None, roles) for e, own in options_by_env(envs, options))
        found = [await inspect_env(spec.isolated(isolation)) for spec in specs]
        seats = {name for env in found for name in env.briefings}
        for at, env in enumerate(found):
            own = {k: v for k, v in roles.items() if k in env.briefings or k not in seats}
            found[at] = env.with_roles(None, find_roles(own, env.spec))
        return EnvRegistry(found)

    def find(self, name: str | None, *, or_first: bool = False) -> EnvInfo:
        """Return the environment of that name.

        With no name, the only one, or with `or_first` the first.
        """
        if not name and (or_first or len(self.envs) == 1):
            return self.envs[0]
        if env := self._by_name.get((name or "").lower()):
            return env
        served = [env.spec.name for env in self.envs]
        listed = f"This server has: {', '.join(served)}."
        if not name:
            raise ApiError(422, "environment_needed", f"name one with env_name. {listed}")
        hint = did_you_mean(name[:100], served)
        raise ApiError(404, "unknown_environment", f"no environment '{name[:100]}'.{hint} {listed}")


def options_by_env(
    envs: Sequence[str | type[Env]], options: Mapping[str, object]
) -> Iterator[tuple[str | type[Env], dict[str, object]]]:
    """Return each environment with the options that it takes."""
    return zip(envs, options_for_each([*map(class_of, envs)], options), strict=True)


def configure(env: EnvInfo, config: EnvConfig) -> EpisodeConfig:
    """Apply a caller's `env.config`, which may set only the environment's open options."""
    spec, asked = env.spec, dict(config.model_extra or {})
    if isinstance(nested := asked.pop("env_params", None), dict):
        given = config.model_dump(exclude_unset=True, exclude={"env_params"})
        return configure(env, EnvConfig.model_validate(nested | given))
    open_options = spec.cls.open_options
    if closed := [name for name in asked if name in spec.options and name not in open_options]:
        allowed = ", ".join(open_options) or "none"
        message = f"a caller cannot set the option '{closed[0]}'. The open options: {allowed}."
        raise ApiError(403, "closed_option", message)
    options = {name: value for name, value in asked.items() if name in open_options}
    if config.max_steps_per_episode and "max_steps" in open_options:
        # The environment can stop in the middle of a call, which the episode loop cannot.
        options.setdefault("max_steps", config.max_steps_per_episode)
    if options:
        typed = parse_options(spec.cls, spec.name, {**spec.options, **options})
        spec = replace(spec, options={**spec.options, **{name: typed[name] for name in options}})
    tasks, ignored = env.tasks, [name for name in asked if name not in open_options]
    if config.split and tasks and tasks.splits:
        if config.split.lower() not in tasks.splits:
            message = f"there is no split '{config.split}'. The splits: {', '.join(tasks.splits)}."
            raise ApiError(422, "unknown_split", message)
        spec, tasks = replace(spec, split=config.split.lower()), tasks.split(config.split)
    elif config.split:
        ignored.append("split")
    if spec is not env.spec:
        # An option may choose other tasks, which `inspect_env` has not seen.
        spec = replace(spec, data_hash=tasks.digest if tasks and not options else None)
    resolved = replace(env, spec=spec, tasks=tasks)
    max_turns = config.max_turns and min(config.max_turns, env.briefing.max_turns)
    return EpisodeConfig(resolved, max_turns, config.max_steps_per_episode, tuple(ignored))
