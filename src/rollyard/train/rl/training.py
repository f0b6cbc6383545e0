"""A whole training: each arm and seed in turn, in one folder, resumed by the same command."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch

from rollyard.core.errors import UsageError
from rollyard.core.options import recordable
from rollyard.core.spec import EnvSpec
from rollyard.policies.network.checkpoint import WEIGHTS, Checkpoint, checkpoints_in, remove
from rollyard.store.store import Store
from rollyard.store.training_log import FORMAT_VERSION, PLAN
from rollyard.train.folder import owning, plan_in
from rollyard.train.logger import EventLogger
from rollyard.train.report import write_report
from rollyard.train.rl import checkpointing
from rollyard.train.rl.episode_log import write_all_stats
from rollyard.train.rl.learner import Learner, NotFinite
from rollyard.train.rl.recipe import Cloning, Recipe
from rollyard.train.rl.recipe_loader import Trial
from rollyard.util.files import expanded, replace_text
from rollyard.util.json import JsonObject

OnEvent: TypeAlias = Callable[[Trial, JsonObject], bool | None]
"""Is told of each event. Where the training is in this process, True stops it."""
Launcher: TypeAlias = Callable[["Training", Path, float, bool, OnEvent], None]

SMALLER = "Lower num_envs, rollout, minibatch_size, chunk, eval_episodes or the network's sizes."
_FREE_TO_CHANGE = {"about", "checkpoint_seconds", "workers"}


@dataclass(frozen=True, kw_only=True)
class Training:
    """The trials that one `rollyard train` command asks for, and what they share."""

    name: str
    members: list[Trial]
    store: Store
    device: torch.device
    parent: Checkpoint | None = None

    def learner(self, trial: Trial) -> Learner:
        return Learner(trial, self.device, self.store, self.parent)

    def run(
        self,
        out: Path,
        *,
        seconds: float = math.inf,
        tensorboard: bool = False,
        on_event: OnEvent = lambda trial, event: None,
        launcher: Launcher | None = None,
    ) -> JsonObject:
        """Train or resume each trial, and return the report, which says whether all are finished.

        A `launcher` trains them elsewhere, into the same folder.
        """
        deadline, out = time.monotonic() + seconds, expanded(out).absolute()
        learners = [*map(self.learner, self.members)]  # A bad arm is told of before any trains.
        with owning(out):
            self._write_plan(out)
            self.store.add_training(out)
            try:
                if launcher:
                    launcher(self, out, deadline, tensorboard, on_event)
                while not launcher and learners:
                    if not advance(learners.pop(0), out, deadline, tensorboard, on_event):
                        break
            finally:
                report = write_report(out, write_all_stats(out))
        return report

    def _write_plan(self, out: Path) -> None:
        """Record the trials in the folder's plan.

        A folder may gain arms and seeds, but no recipe changes once its network has learnt.
        """
        parent = self.parent and self.parent.manifest.sha256.get(WEIGHTS)
        pending = {"format": FORMAT_VERSION, "recipe": self.name, "parent": parent, "members": {}}
        plan: JsonObject = plan_in(out) or pending
        false_starts = []
        for trial in self.members:
            recipe = _recorded(trial.recipe)
            known = _with_defaults(plan["members"].get(trial.name, {}).get("recipe", recipe))
            changed = [k for k in recipe if known.get(k) != recipe[k] and k not in _FREE_TO_CHANGE]
            if changed and not checkpointing.has_learnt(out / trial.name):
                false_starts += checkpoints_in(out / trial.name)
                changed = []
            if changed := changed + ["--from"] * (plan["parent"] != parent):
                raise UsageError(
                    f"{out} was trained with other settings: {', '.join(changed)}. Restore them to "
                    f"resume it; or to go on with changes, give --from {out} and a new --out."
                )
            last = (
                f"stage {len(trial.recipe.stages) or 1}"
                if trial.recipe.planned_steps
                else "cloning"
            )
            about = {"arm": trial.arm, "seed": trial.seed, "steps": trial.recipe.planned_steps}
            plan["members"][trial.name] = about | {"last": last, "recipe": recipe}
        for each in false_starts:
            remove(each)
        replace_text(out / PLAN, json.dumps(plan, indent=1))


def advance(
    learner: Learner,
    out: Path,
    deadline: float,
    tensorboard: bool,
    on_event: OnEvent,
) -> bool:
    """Train one trial from its last checkpoint. Return False if it was stopped early."""
    folder = out / learner.trial.name
    if last := next(reversed(checkpoints_in(folder)), None):
        checkpointing.resume(learner, Checkpoint.read(last))
    progress, clock = learner.progress, time.monotonic()
    due = clock + learner.recipe.checkpoint_seconds
    logger = EventLogger(folder, progress.events, learner.steps, tensorboard)

    def save(lasting: bool) -> Path:
        logger.sync()
        return checkpointing.save_checkpoint(learner, folder, lasting=lasting)

    with closing(learner), closing(logger):
        try:
            for event in learner.events():
                now = time.monotonic()
                progress.seconds, clock = progress.seconds + now - clock, now
                event |= {"steps": learner.steps, "seconds": round(progress.seconds, 3)}
                progress.events, lasting = logger.add(event), event["event"] == "evaluation"
                if is_due := lasting or now >= min(due, deadline):
                    last = save(lasting)
                    due = time.monotonic() + learner.recipe.checkpoint_seconds
                if on_event(learner.trial, event) or now >= deadline:
                    if not is_due:
                        save(lasting)
                    return False
        except NotFinite as error:
            raise NotFinite(
                f"{error}, so training has stopped. The last good checkpoint is {last}. Check "
                "the rewards and observations, or go on --from it with a lower learning_rate."
            ) from None
    return True


def _recorded(recipe: Recipe) -> JsonObject:
    """Return a recipe as the plan stores it: with its options typed, and without API keys.

    A required option may be in the recipe's table or in a stage's.
    """
    record, resolved_stages = recipe.model_dump(), [*recipe.resolved_stages()]
    for table, resolved in zip(
        (record, *record["stages"]), (resolved_stages[0], *resolved_stages), strict=False
    ):
        typed = EnvSpec.of(recipe.env, resolved.options | table["options"]).options
        table["options"] = recordable({name: typed[name] for name in table["options"]})
    return record


def _with_defaults(recorded: JsonObject) -> JsonObject:
    """Return a stored recipe with the settings that its release did not have."""
    filled = Recipe.model_validate({"env": ""}).model_dump() | recorded
    if filled["cloning"]:
        filled["cloning"] = Cloning.model_validate({}).model_dump() | filled["cloning"]
    return filled


def device_named(name: str | None) -> torch.device:
    """Return the named device if PyTorch can use it. The default is a GPU, if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise UsageError(f"PyTorch cannot use a device '{name}' here. Try --device cpu.") from None
    return device
