"""Making the runs of one command fit together: their ids, and their options."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rollyard.core.errors import RollyardError, UsageError
from rollyard.core.options import options_for_each
from rollyard.core.record import Run
from rollyard.core.registry import remote_name
from rollyard.core.run_ids import as_run_id, check_run_id
from rollyard.core.spec import class_of
from rollyard.runs.config import EvalConfig
from rollyard.runs.plan import resumed
from rollyard.store.store import Store
from rollyard.util.aio import run_blocking

_LONGEST_ID = 100
_SECRET = ("api_key", "headers")
_OF_A_PLAYER = ("instructions", "max_turns", "max_llm_calls")


def as_group(configs: Sequence[EvalConfig], group: str) -> list[EvalConfig]:
    """Return the runs, each with an id under `group` and with the options that it takes.

    A run that was stored under another id, when the command had more or fewer runs, keeps that id.
    """
    check_run_id(group)
    names = [".".join((group, *map(as_run_id, _parts(each)))) for each in configs]
    counts, local = Counter(names), [each for each in configs if each.env and not each.base_url]
    classes = {each.env: class_of(each.env or "") for each in local}
    taken = dict(
        zip(classes, options_for_each([*classes.values()], configs[0].options), strict=True)
    )
    with Store(configs[0].store) as store:
        stored = {run.id: run for run, _ in store.tallies(containing=group)}
    runs: dict[str, EvalConfig] = {}
    for given, plain in zip(configs, names, strict=True):
        config = given.model_copy(update={"options": taken.get(given.env, given.options)})
        marked = f"{plain[: _LONGEST_ID - 7]}.{_digest(_own_settings(config))}"
        name = marked if counts[plain] > 1 or len(plain) > _LONGEST_ID else plain
        earlier = [stored[each] for each in (marked, plain, group) if each in stored.keys() - runs]
        if [run.id for run in earlier] != [name]:
            name = next((run.id for run in earlier if run_blocking(_resumes(config, run))), name)
        if name in runs:
            raise UsageError(f"two runs of '{plain}' differ only in a key or header. Keep one.")
        runs[name] = config.model_copy(update={"run_id": name})
    return [*runs.values()]


async def _resumes(config: EvalConfig, stored: Run) -> bool:
    """Return whether the settings are those of a stored run, or grow it."""
    executor = config.executor()
    try:
        resumed(stored, config.plan().resolve(await executor.open())[0])
    except RollyardError:
        return False
    finally:
        await executor.close()
    return True


def _own_settings(config: EvalConfig) -> tuple[object, ...]:
    settings = sorted((k, v) for k, v in config.model_settings.items() if k not in _SECRET)
    return config.env, config.policy, settings, *(getattr(config, each) for each in _OF_A_PLAYER)


def _parts(config: EvalConfig) -> list[str]:
    player = str(config.model_settings.get("model") or config.policy or "random")
    parts = [remote_name(config.env or "env").lower(), player]
    if (given := config.run_options["instructions"]) is not None:
        parts.append(Path(given[1:]).stem if given.startswith("@") else _digest(given))
    return parts


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]
