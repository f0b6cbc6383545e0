"""What `eval` is asked to do, from a TOML file, from flags, or from both."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    StrictBool,
    StrictInt,
    ValidationError,
    create_model,
)

from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.core.record import Shaping
from rollyard.core.seeds import Seeds
from rollyard.models.names import named_model
from rollyard.models.providers import FIRST_PROVIDERS, PREFIXES, PROVIDERS
from rollyard.models.settings import ModelSettings
from rollyard.policies.find import find_policy, spec_for
from rollyard.rollout.judge import judge_from
from rollyard.runs.evaluate import executor_for
from rollyard.runs.executor import Executor
from rollyard.runs.options import RUN_OPTIONS, RunOptions
from rollyard.runs.plan import DEFAULT_COUNT, Plan
from rollyard.store.store import Store
from rollyard.taskapp.messages import TraceFormat, Weight
from rollyard.util.json import JsonObject
from rollyard.util.text import read_text

Count = Annotated[StrictInt, Field(ge=1)]

_ALIASES = {
    "concurrency": "parallel",
    "set": "options",
    "role": "roles",
    "inference_api_key": "api_key",
    "header": "headers",
    "task_app_url": "base_url",
    "max_policy_tokens": "max_tokens",
}
_REMOTE = {
    "ops": "--ops",
    "trace_format": "--trace-format",
    "no_trace": "--no-trace",
}
_OWN_API = "policy.api"
"""The `api` of a file's `[policy]`. Elsewhere that name is the run's, for every role."""
_MODEL_KEYS = [name for name in ModelSettings.model_fields if name != "api"]
_WHICH_MODEL = ("model", "provider", "inference_url", "api_key", "headers", _OWN_API)
_MODELS = tuple(f"{provider}:" for provider in PREFIXES)
_SPENDING = ("max_cost", "max_episode_cost", "max_episode_tokens")
_COUNTED = ("count", "seed", "seed_stride")


_FIELDS: dict[str, Any] = {
    name: (Count | None if kind == int | None else kind, None)
    for name, (kind, _) in RUN_OPTIONS.items()
}
if TYPE_CHECKING:
    _WithRunOptions = BaseModel
else:
    _WithRunOptions = create_model("_WithRunOptions", **_FIELDS)


class EvalConfig(_WithRunOptions):
    """All that `eval` takes: a run's plain options, and those below."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    env: str | None = None
    options: JsonObject = Field(default={})
    policy: str | None = None
    roles: dict[str, str | JsonObject] = Field(default={}, repr=False)
    program: str | None = None
    model_settings: JsonObject = Field(default={}, repr=False)
    seeds: str | StrictInt | list[StrictInt] | None = None
    count: Count | None = None
    seed: StrictInt | None = None
    seed_stride: Count | None = None
    ray: StrictBool | str = False
    step_beta: Weight | None = None
    step_lambda: Weight | None = None
    judge: JsonObject = Field(default={}, repr=False)
    store: Path | None = None
    base_url: str | None = None
    server_key: SecretStr | None = None
    ops: list[str] | list[JsonObject] | None = None
    trace_format: TraceFormat | None = None
    no_trace: bool | None = None

    @property
    def run_options(self) -> RunOptions:
        return cast(RunOptions, {name: getattr(self, name) for name in RUN_OPTIONS})

    def plan(self) -> Plan:
        weights = (self.step_beta, self.step_lambda)
        shaping = None if weights == (None, None) else Shaping(*(w or 0.0 for w in weights))
        return Plan.of(self.run_options, self._seeds(), shaping)

    def executor(self, ask_for_key: Callable[[], str] | None = None) -> Executor:
        """Return the executor that these settings ask for: local, Ray or a task app."""
        if self.base_url:
            return self._remote(self.base_url, ask_for_key)
        if self.server_key:
            raise UsageError("--api-key is a task app's. For a model's, use --inference-api-key.")
        if given := [name for name in _REMOTE if getattr(self, name) is not None]:
            flag = _REMOTE[given[0]]
            raise UsageError(
                f"{flag} is for a run on a task app. Leave it out, or give --base-url."
            )
        if self.env is None:
            raise UsageError('no environment is named. Give one, or add env = "..." to the file.')
        acting = self.model_settings.get("steer", self.policy)
        spec = spec_for(self.env, self.options, self.run_options["split"], acting, self.roles)
        policy = find_policy(self.policy, spec, self.model_settings, Store(self.store).episode)
        judge = judge_from(self.judge)
        return executor_for(
            spec, policy, self.run_options, judge, self.ray, self.program, self.roles
        )

    def _remote(self, url: str, ask_for_key: Callable[[], str] | None) -> Executor:
        from rollyard.runs.remote import RemoteExecutor, RemoteJob
        from rollyard.taskapp.client import AsyncClient

        run = self.run_options
        if self.ray:
            raise UsageError("--ray and --base-url each say where to play. Give one.")
        if run["trials"]:
            raise UsageError("--trials are played here, not on a task app. Leave out --base-url.")
        if self.program is not None:
            raise UsageError("--program plays here, not on a task app. Leave out --base-url.")
        if not 0 < (timeout := 3600 if run["timeout"] is None else run["timeout"]) < 1e9:
            raise UsageError(f"timeout is {timeout}. Give seconds, above 0.")
        if name := next((name for name in _SPENDING if getattr(self, name) is not None), None):
            raise UsageError(
                f"a task app makes its own calls, so --{name.replace('_', '-')} cannot stop them. "
                "Leave it out, and use --count or --max-llm-calls."
            )
        servers = {
            "--judge": self.judge,
            "--role": self.roles,
            "--tool-timeout": run["tool_timeout"],
            "--isolation": run["isolation"],
        }
        if flag := next((flag for flag, given in servers.items() if given), None):
            raise UsageError(f"{flag} is the server's to set. Give it to `rollyard serve`.")
        model = named_model(self.policy, self.model_settings, any_name=True)
        if model and model.provider == "hf":
            raise UsageError("an hf: model runs here. Serve it, and give --inference-url instead.")
        if model and not (model.api or (api := self.plan().terms.api) is None):
            model = model.model_copy(update={"api": api})
        hosted = PROVIDERS.get(model.provider or "") if model and not model.api_key else None
        if hosted and hosted.needs_key and hosted.name not in FIRST_PROVIDERS:
            raise UsageError(
                f"a task app has no key for {hosted.name}, and {hosted.key_variable} is not sent "
                "there. Give it one with --inference-api-key."
            )
        job = RemoteJob(
            env=self.env,
            options=self.options,
            split=run["split"],
            policy=None if model and model.provider else self.policy,
            model=model,
            max_turns=run["max_turns"],
            max_llm_calls=run["max_llm_calls"],
            ops=self.ops,
            trace_format=None if self.no_trace else self.trace_format or "compact",
        )
        key = self.server_key and self.server_key.get_secret_value()
        client = AsyncClient(url, key or None, timeout=timeout, store=self.store)
        if not client.api_key and ask_for_key:
            client = AsyncClient(url, ask_for_key(), timeout=timeout)
        return RemoteExecutor(job, client)

    def _seeds(self) -> Seeds | None:
        counted = any(getattr(self, name) is not None for name in _COUNTED)
        if self.seeds is not None and counted:
            raise UsageError(
                "seeds are given twice. Use --seeds, or --count with --seed; not both."
            )
        if self.seeds is not None:
            return Seeds.of([self.seeds] if isinstance(self.seeds, int) else self.seeds)
        if not counted:
            return None
        first, stride = self.seed or 0, self.seed_stride or 1
        count = self.count or (DEFAULT_COUNT if self.seed is None or self.seed_stride else 1)
        return Seeds.of(range(first, first + count * stride, stride))


def eval_config(target: str | None, flags: JsonObject) -> EvalConfig:
    """Return the settings of an `eval` command.

    `target` is an environment or a TOML file. A flag that was given overrides the file.
    """
    given = {key: value for key, value in flags.items() if value not in (None, {}, (), [])}
    is_file = target and target.lower().endswith(".toml")
    values: JsonObject = _read(Path(target)) if target and is_file else {"env": target}
    if "seeds" in given or given.keys() & _COUNTED:
        for key in ("seeds", *_COUNTED) if "seeds" in given else ("seeds",):
            values.pop(key, None)
    if "api" in given:
        values.pop(_OWN_API, None)
    if "model" in given and "policy" not in given:
        provider, colon, _ = str(values.pop("policy", "")).partition(":")
        values |= {"provider": provider} if colon else {}
    if "policy" in given:
        # Another policy is another model; and one that is no model takes no model's settings.
        dropped = _WHICH_MODEL if given["policy"].startswith(_MODELS) else (*_MODEL_KEYS, _OWN_API)
        values = {key: value for key, value in values.items() if key not in dropped}
    for key, value in given.items():
        merge = isinstance(value, dict) and isinstance(values.get(key), dict)
        values[key] = values[key] | value if merge else value
    model = {key: values.pop(key) for key in _MODEL_KEYS if key in values}
    model |= {"api": values.pop(_OWN_API)} if _OWN_API in values else {}
    if isinstance(values.get("price"), str):
        values["price"] = [values["price"]]
    try:
        return EvalConfig(**values, model_settings=model)
    except ValidationError as error:
        raise UsageError(f"bad setting: {complaints(error, most=1)}.") from None


def _read(path: Path) -> JsonObject:
    """Return a TOML file's settings, under the names that `EvalConfig` uses."""
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend it.") from None
    values = _known(path, table, {*EvalConfig.model_fields} - {"model_settings", "server_key"})
    if "api_key" in table and "base_url" in values:
        values["server_key"] = values.pop("api_key")  # As the flag of that name is.
    if isinstance(values.get("policy"), dict):
        section = _known(path, values.pop("policy"), {"name", "max_turns", "max_llm_calls"})
        renamed = {"name": "policy", "api": _OWN_API}
        values |= {renamed.get(key, key): value for key, value in section.items()}
    roles = values["roles"] if isinstance(values.get("roles"), dict) else {}
    for role, section in roles.items():
        if isinstance(section, dict):
            known = _known(path, section, {"policy", "name"})
            roles[role] = {"policy" if key == "name" else key: each for key, each in known.items()}
    env = str(values.get("env"))
    if ".py" in env.lower() and (path.parent / env.rsplit(":", 1)[0]).is_file():
        values["env"] = str(path.parent / env)
    return values


def _known(path: Path, table: JsonObject, keys: set[str]) -> JsonObject:
    """Return the table with its keys normalized, and reject an unknown one.

    A key may be spelled as its flag is, and in any letter case.
    """
    keys = keys | {*ModelSettings.model_fields}
    values = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        key = _ALIASES.get(key, key)
        if key not in keys:
            hint = did_you_mean(key, keys) or " An environment's own options go under [options]."
            raise UsageError(f"{path} has an unknown key '{written}'.{hint}")
        if key in values:
            raise UsageError(f"{path} sets '{key}' twice. Keep one.")
        values[key] = value
    return values
