"""Finding a recipe, and merging its base, its arms and `--set` into a list of trials."""

import itertools
import json
import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rollyard.core.builtins import BUILTINS
from rollyard.core.errors import UsageError, complaints, did_you_mean
from rollyard.core.options import signature_of
from rollyard.core.spec import class_of
from rollyard.train.rl.recipe import ALIASES, YIELDING, Cloning, Recipe, Stage
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject
from rollyard.util.text import read_text

_MOST_BASES = 16
_MOST_COMBINATIONS = 1000
_TEXTS = (["about"], ["env"], ["cloning", "player"], ["cloning", "run"])


@dataclass(frozen=True, slots=True)
class Trial:
    """One network to train: an arm's recipe, and a seed."""

    arm: str
    seed: int
    recipe: Recipe

    @property
    def name(self) -> str:
        return f"{self.arm}-" * bool(self.arm) + f"seed{self.seed}"


def shipped() -> dict[str, Path]:
    """Return the path of each built-in recipe, by name."""
    envs = Path(__file__).parents[2] / "envs"
    return {
        p.stem: p for each in BUILTINS for p in sorted(envs.glob(f"{each.name}/recipes/*.toml"))
    }


def members_of(name: str, changes: Mapping[str, object]) -> list[Trial]:
    """Return a trial for each arm and seed of a recipe.

    `name` is a recipe's, a TOML file's, or an environment's. `changes` override all else.
    """
    table, changes = _load(name, Path(), 0), dict(changes)
    arms = _checked(table, name).arms
    if (wanted := changes.pop("arms", None)) is not None:
        listed = wanted if isinstance(wanted, list) else str(wanted).split(",")
        chosen = [str(each).strip() for each in listed]
        for each in {*chosen} - arms.keys():
            raise UsageError(f"{name} has no arm '{each}'. Its arms: {', '.join(arms) or 'none'}.")
        arms = {each: arms[each] for each in chosen}
    members = []
    for arm, own in (arms or {"": {}}).items():
        settled: JsonObject = _merged(table, own) | {"arms": {}}
        for key, value in changes.items():
            _check_form(settled, name)
            _change(settled, key, value)
        recipe = _checked(settled, name)
        alone = (recipe.model_copy(update={"seeds": [seed]}) for seed in recipe.seeds)
        members += [Trial(arm, each.seeds[0], each) for each in alone]
    return members


def swept(name: str, changes: Mapping[str, object], sweeps: Mapping[str, str]) -> list[Trial]:
    """Return the trials for each combination of the swept values, which become further arms."""
    choices = [[(key, each) for each in _values(key, text)] for key, text in sweeps.items()]
    if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
        raise UsageError(f"a sweep has at most {_MOST_COMBINATIONS:,} combinations. Use fewer.")
    taken = {*map(_stored_key, changes), "seeds", "arms"}
    for key in sweeps:
        if _stored_key(key) in taken:
            raise UsageError(f"'{key}' cannot be swept here. Give it to --set alone.")
    if len({*map(_stored_key, sweeps)}) < len(sweeps):
        raise UsageError("one setting is swept under both of its names. Keep one.")
    members = []
    for chosen in itertools.product(*choices):
        words = [f"{key}-{value}" for key, value in chosen]
        for trial in members_of(name, {**changes, **dict(chosen)}):
            arm = "-".join(filter(None, (trial.arm, *words)))
            members.append(replace(trial, arm=re.sub(r"[^\w.-]+", "_", arm)[:200]))
    if len({trial.name for trial in members}) < len(members):
        raise UsageError("two values of a sweep have the same name. Give each once.")
    return members


def _values(key: str, text: str) -> list[str]:
    """Return a sweep's values, from words with commas between them or from a JSON list."""
    if isinstance(listed := _read(text), list):
        values = [each if isinstance(each, str) else json.dumps(each) for each in listed]
    else:
        values = [each.strip() for each in text.split(",") if each.strip()]
    if not values:
        raise UsageError(f"the sweep of '{key}' has no value. Write it as {key}=A,B.")
    return values


def _load(name: str, folder: Path, depth: int) -> JsonObject:
    """Return a recipe's table, merged over those of its bases."""
    if "\0" in name:
        raise UsageError("a recipe's name holds a NUL character. Remove it.")
    path = folder / expanded(name) if name.lower().endswith(".toml") else None
    if not (path := path or shipped().get(name.lower())):
        return _for_environment(name)
    try:
        table = _lowered(tomllib.loads(read_text(path)))
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend it.") from None
    env = str(table.get("env"))
    if ".py" in env.lower() and os.path.isfile(path.parent / env.rsplit(":", 1)[0]):  # noqa: PTH113
        table["env"] = str(path.parent.absolute() / env)
    if depth > _MOST_BASES:
        raise UsageError(f"{path} is its own base. Break the circle.")
    base, table = table.pop("base", None), _unaliased(table, str(path))
    return _merged(_load(str(base), path.parent, depth + 1) if base else {}, table)


def _for_environment(name: str) -> JsonObject:
    """Return the table of a recipe that trains an environment with the default settings."""
    if name.isidentifier() and (hint := did_you_mean(name, shipped())):
        raise UsageError(f"no recipe named '{name}'.{hint} `rollyard train` lists them.")
    class_of(name)
    return {"env": name}


def _lowered(table: JsonObject) -> JsonObject:
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def _stored_key(key: str) -> str:
    """Return a dotted key with any alias replaced by the stored name."""
    *above, last = key.split(".")
    return key if "options" in above else ".".join([*above, ALIASES.get(last, last)])


def _unaliased(table: Any, source: str, model: type[BaseModel] = Recipe) -> Any:
    """Return a table with stored names for aliases, in its stages, cloning and arms too.

    Anything that is not a table is left for validation to refuse.
    """
    if not isinstance(table, dict):
        return table
    table = dict(table)
    for alias, stored in ALIASES.items():
        if alias in table and stored in model.model_fields:
            if stored in table:
                raise UsageError(
                    f"{source} sets both {alias} and {stored}, its older name. Keep one."
                )
            table[stored] = table.pop(alias)
    if "cloning" in table:
        table["cloning"] = _unaliased(table["cloning"], source, Cloning)
    if isinstance(table.get("stages"), list):
        table["stages"] = [_unaliased(each, source, Stage) for each in table["stages"]]
    if isinstance(table.get("arms"), dict):
        table["arms"] = {arm: _unaliased(each, source) for arm, each in table["arms"].items()}
    return table


def _merged(under: JsonObject, over: JsonObject) -> JsonObject:
    """Return a copy of `under` with `over` applied.

    Tables merge, and anything else replaces. `false` takes a table away.
    """
    merged: JsonObject = json.loads(json.dumps(under, default=str))
    for key, value in over.items():
        if isinstance(merged.get(key), dict) and value is False:
            del merged[key]
        elif isinstance(value, dict):
            merged[key] = _merged(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        else:
            merged[key] = json.loads(json.dumps(value, default=str))
    return merged


def _change(table: JsonObject, key: str, value: object) -> None:
    """Apply one `--set` to a table.

    A key that is not the recipe's is an option of the environment, in every stage and in cloning.
    """
    first, *rest = key.lower().replace("-", "_").split(".")
    if first == "arms":
        raise UsageError(f"--set cannot reach '{key}'. Edit the recipe, or choose: arms=NAME.")
    if first == "stages" and rest[1:2] == ["options"]:
        rest[2:] = key.split(".")[3:]  # An option's name is the environment's to spell.
    elif first == "cloning" and rest[:1] == ["options"]:
        rest[1:] = key.split(".")[2:]
    elif first in ("stages", "cloning") and rest[-1:] == ["learning_rate"]:
        rest[-1] = "rate"
    yields = first in YIELDING and first in signature_of(class_of(table["env"])).names
    first = first if yields else ALIASES.get(first, first)
    if first == "options" and len(rest) == 1:
        first, rest = key.partition(".")[2], []
    elif first in Recipe.model_fields and not yields:
        path = [first, *rest]
        _put(table, path, value if path in _TEXTS and _read(value) else _read(value), key)
        table |= _unaliased(table, f"--set {key}")  # The value may be a whole table.
        if first in ("rate", "entropy"):
            for stage in table.get("stages", ()):
                stage.pop(first, None)
        return
    known = signature_of(class_of(table["env"]))
    if rest or (first not in known.names and not (known.takes_any and key.startswith("options."))):
        hint = did_you_mean(key, [*_keys(Recipe), *known.names])
        own = f" An option for Gymnasium is options.{key}." * known.takes_any
        raise UsageError(f"there is no setting or option '{key}'.{hint}{own}")
    table.setdefault("options", {})[first] = value
    for part in (*(table.get("stages") or ()), table.get("cloning")):
        if isinstance(part, dict) and isinstance(part.get("options"), dict):
            part["options"].pop(first, None)


def _check_form(table: JsonObject, name: str) -> None:
    """Validate only the keys that a change reaches into.

    The rest may be wrong until the last change is made.
    """
    _checked({key: table[key] for key in table.keys() & {"env", "options", "stages"}}, name)


def _put(table: Any, path: list[str], value: object, key: str) -> None:
    """Set the value at a path of keys and stage numbers."""
    try:
        for part in path[:-1]:
            table = table[int(part)] if isinstance(table, list) else table.setdefault(part, {})
        table[path[-1]] = None if path == ["cloning"] and value is False else value
    except (LookupError, ValueError, TypeError, AttributeError):
        raise UsageError(
            f"the recipe has no '{key}'. Stages count from 0: stages.0.steps."
        ) from None


def _read(value: object) -> object:
    """Return text parsed as JSON, or as it is if it is not JSON."""
    try:
        return (
            json.loads({"none": "null"}.get(value.lower(), value))
            if isinstance(value, str)
            else value
        )
    except (ValueError, RecursionError):
        return value


def _checked(table: JsonObject, name: str) -> Recipe:
    """Return a table as a validated recipe, or raise an error about its first bad key."""
    absent = {key for key in ("arms", "cloning") if table.get(key) is False}
    try:
        return Recipe.model_validate({k: v for k, v in table.items() if k not in absent})
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise UsageError(f"{name} has {_unknown([*map(str, first['loc'])])}") from None
        notes = (f" ({key} is {alias})" for alias, key in ALIASES.items() if key in first["loc"])
        said = complaints(error, most=1) + next(notes, "")
        raise UsageError(f"bad setting in {name}: {said}.") from None


def _keys(model: type[BaseModel]) -> list[str]:
    """Return the keys that a table takes, aliases included."""
    aliases = [alias for alias, stored in ALIASES.items() if stored in model.model_fields]
    return [*model.model_fields, *aliases]


def _unknown(place: list[str]) -> str:
    """Return what is wrong with the key at that place, and where it may belong."""
    tables: dict[str, type[BaseModel]] = {"": Recipe, "cloning": Cloning, "stages": Stage}
    forms = {"": "{}", "cloning": "cloning.{}", "stages": "stages.0.{}"}
    *above, key = place
    here = above[0] if above and above[0] in tables else ""
    own, said = _keys(tables[here]), f"an unknown key '{'.'.join(place)}'."
    for table, model in tables.items():
        if key in _keys(model):
            listed = f" Here it takes: {', '.join(own)}." if here else ""
            return f"{said} That is set as {forms[table].format(key)}.{listed}"
    known = [name for model in tables.values() for name in _keys(model)]
    hint = did_you_mean(key, own) or did_you_mean(key, known)
    return said + (hint or " An environment's own options go under [options].")
