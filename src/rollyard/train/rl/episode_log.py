"""The training episodes of a recipe with `log_episodes`, as Crafter's benchmark scores them.

They are kept in the updates' events, and so are cut and resumed with those.
"""

import json
from pathlib import Path

from rollyard.core.env import Env
from rollyard.core.record import Result
from rollyard.core.spec import class_of
from rollyard.store.training_log import read_events, read_plan
from rollyard.train.rl.collector import Finished
from rollyard.train.rl.evaluation import summary
from rollyard.util.files import replace_text
from rollyard.util.json import JsonObject

STATS = "stats.jsonl"
_ACHIEVEMENT = "achievement_"


def logged(cls: type[Env], episode: Finished) -> JsonObject:
    """Return an episode as a line of `stats.jsonl`, in the form of Crafter's own recorder."""
    counts = episode.info.get("achievements", {})
    unlocked = {_ACHIEVEMENT + name: int(counts.get(name, 0)) for name in cls.achievements}
    return {"length": episode.length, "reward": round(episode.total_reward, 6), **unlocked}


def write_all_stats(out: Path) -> dict[str, JsonObject]:
    """Write `stats.jsonl` for each trial that logs its episodes, and return their figures."""
    recipes = {name: member["recipe"] for name, member in read_plan(out)["members"].items()}
    return {
        name: _write_stats(out / Path(name).name, class_of(recipe["env"]))
        for name, recipe in recipes.items()
        if recipe.get("log_episodes")
    }


def _write_stats(folder: Path, cls: type[Env]) -> JsonObject:
    """Write a trial's `stats.jsonl`, and return the figures of all its episodes."""
    lines = [line for event in read_events(folder) for line in event.get("ended", ())]
    if not lines:
        return {}
    replace_text(folder / STATS, "".join(f"{json.dumps(line)}\n" for line in lines))
    results = [
        Result(
            run_id="",
            seed=number,
            metrics={"return": line["reward"], "length": line["length"]},
            achievements=[name for name in cls.achievements if line.get(_ACHIEVEMENT + name)],
        )
        for number, line in enumerate(lines)
    ]
    return summary(cls, results).figures
