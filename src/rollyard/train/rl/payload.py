"""What is sent to another machine to train there, and what comes back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rollyard.core.record import Run
from rollyard.core.spec import EnvSpec
from rollyard.policies.network import checkpoint
from rollyard.policies.network.checkpoint import Checkpoint, Manifest
from rollyard.runs.bundle import EnvBundle
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.train.logger import EventLogger
from rollyard.train.rl import checkpointing
from rollyard.train.rl.recipe import Recipe
from rollyard.train.rl.recipe_loader import Trial
from rollyard.train.rl.training import Training
from rollyard.util.json import JsonObject


@dataclass(frozen=True)
class CheckpointBytes:
    """A checkpoint in memory."""

    serial: int
    manifest: Manifest
    files: Mapping[str, bytes]

    @staticmethod
    def of(found: Checkpoint, serial: int = 0) -> "CheckpointBytes":
        files = {name: found.file(name) for name in found.manifest.sha256}
        return CheckpointBytes(serial, found.manifest, files)

    @staticmethod
    def all_in(folder: Path, last: int | None = None) -> list["CheckpointBytes"]:
        """Return a folder's checkpoints, or the last few, oldest first."""
        kept = checkpoint.checkpoints_in(folder)[-last if last else None :]
        return [
            CheckpointBytes.of(Checkpoint.read(each), checkpoint.serial_of(each)) for each in kept
        ]

    def write(self, folder: Path) -> Path:
        return checkpoint.write(folder, self.serial, self.manifest, self.files)


def merge_remote_work(
    folder: Path,
    logger: EventLogger,
    events: Iterable[JsonObject],
    checkpoints: Iterable[CheckpointBytes],
) -> None:
    """Add events and checkpoints that were made elsewhere to a trial's folder.

    Events go first, as a checkpoint records how many there are.
    """
    with closing(logger):
        for event in events:
            logger.add(event)
        logger.sync()
    for each in checkpoints:
        checkpointing.add(folder, each.serial, each.manifest, each.files)


@dataclass(frozen=True)
class TrainingPayload:
    """A training with every file that it needs, in a form that can be pickled."""

    name: str
    members: list[tuple[Trial, EnvBundle]]
    stages: Mapping[str, list[EnvBundle]]
    """By a trial's name: for each stage, the paths that differ between the stages."""
    parent: CheckpointBytes | None
    runs: list[tuple[Run, list[StoredEpisode]]]
    """Those that are cloned from."""

    @staticmethod
    def of(training: Training) -> "TrainingPayload":
        """Return a training's payload."""
        store, recipes = training.store, [trial.recipe for trial in training.members]
        bundles = (
            EnvBundle.of(EnvSpec.of(each.env, next(each.resolved_stages()).options))
            for each in recipes
        )
        cloned = {each.cloning.run for each in recipes if each.cloning and each.cloning.run}
        return TrainingPayload(
            training.name,
            [*zip(training.members, bundles, strict=True)],
            {trial.name: [*_stage_bundles(trial.recipe)] for trial in training.members},
            CheckpointBytes.of(training.parent) if training.parent else None,
            [
                (store.run(name), [store.played(each.id) for each in store.results(name)])
                for name in (() if training.parent else sorted(cloned))
            ],
        )

    def unpack(self, folder: Path, device: torch.device) -> Training:
        """Write the files into an empty local folder, and return the training that uses them.

        The folder's path becomes part of each recipe.
        """
        members = []
        for trial, bundle in self.members:
            env, options = bundle.unpack(folder / "members" / trial.name)
            moved = {name: options[name] for name in bundle.moved if name in trial.recipe.options}
            stages, own = [], self.stages[trial.name]
            for number, stage in enumerate(trial.recipe.stages):
                _, paths = own[number].unpack(folder / "stages" / trial.name / str(number))
                stages.append(stage.model_copy(update={"options": stage.options | paths}))
            changes = {"env": env, "options": trial.recipe.options | moved, "stages": stages}
            members.append(replace(trial, recipe=trial.recipe.model_copy(update=changes)))
        store = Store(folder / "store")
        for run, episodes in self.runs:
            store.update_run(run.id, lambda stored, run=run: run)  # type: ignore[misc]
            store.add(episodes)
        parent = Checkpoint.read(self.parent.write(folder / "parent")) if self.parent else None
        return Training(name=self.name, members=members, store=store, device=device, parent=parent)


def _stage_bundles(recipe: Recipe) -> Iterator[EnvBundle]:
    """Yield for each stage the files of the options that differ between stages."""
    varied = {name for stage in recipe.stages for name in stage.options}
    for stage in recipe.stages:
        given = recipe.options | stage.options
        typed = EnvSpec.of(recipe.env, given).options
        names = (name for name in varied & given.keys() if isinstance(typed[name], Path))
        yield EnvBundle.of_options({name: typed[name] for name in names})
