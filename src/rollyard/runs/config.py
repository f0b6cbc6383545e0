"""What `eval` is asked to do, from a TOML file, from flags, or from both."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError

from rollyard.chat.settings import ModelSettings
from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.core.json import JsonObject
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.core.text import read_text
from rollyard.policies.find import find_policy
from rollyard.runs.executor import Job
from rollyard.runs.plan import DEFAULT_COUNT

Count = Annotated[StrictInt, Field(ge=1)]

_ALIASES = {
    "concurrency": "parallel",
    "set": "options",
    "inference_api_key": "api_key",
    "header": "headers",
}
_COUNTED = ("count", "seed", "seed_stride")


class EvalConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    env: str
    options: JsonObject = {}
    split: str | None = None
    policy: str | None = None
    model_settings: JsonObject = Field(default={}, repr=False)
    seeds: str | StrictInt | list[StrictInt] | None = None
    count: Count | None = None
    seed: StrictInt | None = None
    seed_stride: Count | None = None
    repeats: Count = 1
    max_turns: Count | None = None
    parallel: Count | None = None
    tool_timeout: float | None = None
    run_id: str | None = None
    store: Path | None = None

    def job(self) -> Job:
        spec = EnvSpec.of(self.env, self.options, self.split)
        policy = find_policy(self.policy, spec, self.model_settings)
        return Job(spec, policy, self.max_turns, self.tool_timeout)

    def chosen_seeds(self) -> Seeds | None:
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


def eval_config(target: str, flags: JsonObject) -> EvalConfig:
    """`target` is an environment or a TOML file. A flag that was given overrides the file."""
    given = {key: value for key, value in flags.items() if value not in (None, {})}
    values = _read(Path(target)) if target.lower().endswith(".toml") else {"env": target}
    if "seeds" in given or "count" in given:
        for key in ("seeds", *_COUNTED) if "seeds" in given else ("seeds",):
            values.pop(key, None)
    if "policy" in given:
        # Another policy is another model; and one that is no model takes no model's settings.
        dropped = (
            ModelSettings.model_fields if ":" not in given["policy"] else ("model", "provider")
        )
        values = {key: value for key, value in values.items() if key not in dropped}
    for key, value in given.items():
        merge = isinstance(value, dict) and isinstance(values.get(key), dict)
        values[key] = values[key] | value if merge else value
    model = {key: values.pop(key) for key in ModelSettings.model_fields if key in values}
    try:
        return EvalConfig(**values, model_settings=model)
    except ValidationError as error:
        raise UsageError(f"bad setting: {complaints(error, most=1)}.") from None


def _read(path: Path) -> JsonObject:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend it.") from None
    values = _known(path, table, {*EvalConfig.model_fields} - {"model_settings"})
    if isinstance(values.get("policy"), dict):
        section = _known(path, values.pop("policy"), {"name", "max_turns"})
        values |= {{"name": "policy"}.get(key, key): value for key, value in section.items()}
    if not isinstance(env := values.get("env"), str):
        raise UsageError(f'{path} names no environment. Add a line such as: env = "my_env.py"')
    if ".py" in env.lower() and (path.parent / env.rsplit(":", 1)[0]).is_file():
        values["env"] = str(path.parent / env)
    return values


def _known(path: Path, table: JsonObject, keys: set[str]) -> JsonObject:
    """A key may be spelled as its flag is, and in any letter case."""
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
