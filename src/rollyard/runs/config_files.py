"""Reading `eval`'s settings from a TOML file and from flags. A list gives several runs."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from pydantic import ValidationError

from rollyard.core.adapters import adapter_of
from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.core.registry import file_in
from rollyard.models.providers import PREFIXES
from rollyard.models.settings import ModelSettings
from rollyard.runs.config import COUNTED, EvalConfig
from rollyard.util.json import JsonObject
from rollyard.util.text import read_text

MOST_RUNS = 1000

_ALIASES = {
    "concurrency": "parallel",
    "set": "options",
    "role": "roles",
    "inference_api_key": "api_key",
    "header": "headers",
    "task_app_url": "base_url",
    "max_policy_tokens": "max_tokens",
}
_OWN_API = "policy.api"
"""The `api` of a file's `[policy]`. Elsewhere that name is the run's, for every role."""
_MODEL_KEYS = [name for name in ModelSettings.model_fields if name != "api"]
_WHICH_MODEL = ("model", "provider", "inference_url", "api_key", "headers", _OWN_API)
_MODELS = tuple(f"{provider}:" for provider in PREFIXES)


def eval_configs(targets: Sequence[str], flags: JsonObject) -> list[EvalConfig]:
    """Return the settings of each run of an `eval` command.

    `targets` are environments, or one TOML file. A flag that was given overrides the file. There is
    a run for each combination of environment, policy or model, and instructions.
    """
    given = {key: value for key, value in flags.items() if value not in (None, {}, ())}
    given = {key: value for key, value in given.items() if value != [] or key == "ops"}
    files = [each for each in targets if each.lower().endswith(".toml") and not adapter_of(each)]
    if files and len(targets) > 1:
        raise UsageError(f"{files[0]} is a file of settings, and comes alone. List all in its env.")
    values: JsonObject = _read(Path(files[0])) if files else {"env": [*targets] or None}
    configs: list[EvalConfig] = []
    variants = [*islice(_variants(values), MOST_RUNS + 1)]
    if "model" in given:  # It takes the place of the file's models, and not of its other players.
        variants = [each for each in variants if not _is_plain(each.get("policy"))] or variants
    for own, flagged in product(variants, _variants(given)):
        if (config := _merged(own, flagged)) not in configs:
            configs.append(config)
        if len(configs) > MOST_RUNS:
            raise UsageError(f"that makes over {MOST_RUNS:,} runs. Split it into several commands.")
    if any(map(_is_model, configs)):  # A model's settings are then not meant for the others.
        plain: JsonObject = {"model_settings": {}}
        configs = [each if _is_model(each) else each.model_copy(update=plain) for each in configs]
    _check_hosts(configs, values | given)
    return configs


def _check_hosts(configs: Sequence[EvalConfig], shared: JsonObject) -> None:
    """Raise `UsageError` if a key or header that all the runs share would go to several hosts."""
    hosts = {
        str(
            each.model_settings.get("inference_url")
            or each.model_settings.get("provider")
            or (each.policy or "").partition(":")[0]
        ).lower()
        for each in filter(_is_model, configs)
    }
    if len(hosts - {"hf"}) > 1 and shared.keys() & {"api_key", "headers"}:
        raise UsageError(
            "these models are at several hosts, and one key or header would go to them all. Set "
            "each provider's variable, such as OPENAI_API_KEY, or give it in its own [[policy]]."
        )


def _is_plain(policy: object) -> bool:
    return policy in ("random", "scripted")


def _is_model(config: EvalConfig) -> bool:
    return "model" in config.model_settings or (config.policy or "").lower().startswith(_MODELS)


def _variants(values: JsonObject) -> Iterator[JsonObject]:
    """Yield the settings with one choice from each of their lists."""
    rest = dict(values)
    envs, policies, models, prompts = (
        _listed(key, rest.pop(key, None)) for key in ("env", "policy", "model", "instructions")
    )
    players: list[JsonObject] = [each | other for each, other in product(policies, models)]
    if models != [{}] and (len(players) > 1 or _is_plain(policies[0].get("policy"))):
        # Beside models, a policy is a run of its own, unless it only names their provider.
        is_provider = [
            str(each.get("policy", "")).rstrip(":").lower() in ("", *PREFIXES) for each in policies
        ]
        own = [each for each, only in zip(policies, is_provider, strict=True) if not only]
        hosts = [each for each in policies if each not in own] or [{}]
        players = [each | other for each, other in product(hosts, models)]
        if own and "inference_url" in rest:  # A provider's model does not run at that address.
            players = [{"inference_url": rest["inference_url"]} | each for each in players]
            del rest["inference_url"]
        players = own + players
    for env, player, prompt in product(envs, players, prompts):
        table = player["policy"] if isinstance(player.get("policy"), dict) else None
        yield rest | env | prompt | (player if table is None else _without_policy(player) | table)


def _without_policy(player: JsonObject) -> JsonObject:
    return {key: value for key, value in player.items() if key != "policy"}


def _listed(key: str, value: object) -> list[JsonObject]:
    if value == []:
        raise UsageError(f"{key} is an empty list. Name at least one.")
    items = value if isinstance(value, list | tuple) else [value]
    return [{} if each is None else {key: each} for each in items]


def _merged(own: JsonObject, given: JsonObject) -> EvalConfig:
    values = dict(own)
    if "seeds" in given or given.keys() & COUNTED:
        for key in ("seeds", *COUNTED) if "seeds" in given else ("seeds",):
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
    policies = values.get("policy")
    if isinstance(policies, list | dict):
        listed = policies if isinstance(policies, list) else [policies]
        values["policy"] = [_player(path, p) if isinstance(p, dict) else p for p in listed]
    roles = values["roles"] if isinstance(values.get("roles"), dict) else {}
    for role, section in roles.items():
        if isinstance(section, dict):
            known = _known(path, section, {"policy", "name"})
            roles[role] = {"policy" if key == "name" else key: each for key, each in known.items()}
    for key in values.keys() & {"env", "instructions"}:
        listed = values[key] if isinstance(values[key], list) else [values[key]]
        values[key] = [_beside(path.parent, key, each) for each in listed]
    return values


def _player(path: Path, table: JsonObject) -> JsonObject:
    section = _known(path, table, {"name", "max_turns", "max_llm_calls"})
    renamed = {"name": "policy", "api": _OWN_API}
    return {renamed.get(key, key): value for key, value in section.items()}


def _beside(folder: Path, key: str, value: object) -> object:
    """Return an environment or an `@FILE` as found beside the file of settings, if it is there."""
    if not isinstance(value, str):
        return value
    with suppress(OSError):
        if key == "instructions" and value.startswith("@") and (folder / value[1:]).is_file():
            return f"@{folder / value[1:]}"
        if key == "env" and (file := file_in(value)) and (folder / file).is_file():
            return str(folder / value)
    return value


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
