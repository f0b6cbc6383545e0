"""Making the runs of one command fit together: their ids, and their options."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rollyard.core.options import options_for_each
from rollyard.core.registry import remote_name
from rollyard.core.run_ids import as_run_id, check_run_id
from rollyard.core.spec import class_of
from rollyard.runs.config import EvalConfig

_LONGEST_ID = 100
_SECRET = ("api_key", "headers")


def as_group(configs: Sequence[EvalConfig], group: str) -> list[EvalConfig]:
    """Return the runs, each with an id under `group` and with the options that it takes.

    An id rests on that run's own settings alone, so the same command with more runs resumes it.
    """
    check_run_id(group)
    names = [".".join((group, *map(as_run_id, _parts(each)))) for each in configs]
    counts, local = Counter(names), [each for each in configs if each.env and not each.base_url]
    classes = {each.env: class_of(each.env or "") for each in local}
    taken = dict(
        zip(classes, options_for_each([*classes.values()], configs[0].options), strict=True)
    )
    runs = []
    for config, name in zip(configs, names, strict=True):
        if counts[name] > 1 or len(name) > _LONGEST_ID:
            settings = {k: v for k, v in config.model_settings.items() if k not in _SECRET}
            own = config.env, config.policy, settings, config.run_options["instructions"]
            name = f"{name[: _LONGEST_ID - 7]}.{_digest((*own, config.run_options['max_turns']))}"
        options = taken.get(config.env, config.options)
        runs.append(config.model_copy(update={"run_id": name, "options": options}))
    return runs


def _parts(config: EvalConfig) -> list[str]:
    player = str(config.model_settings.get("model") or config.policy or "random")
    parts = [remote_name(config.env or "env").lower(), player]
    if (given := config.run_options["instructions"]) is not None:
        parts.append(Path(given[1:]).stem if given.startswith("@") else _digest(given))
    return parts


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]
