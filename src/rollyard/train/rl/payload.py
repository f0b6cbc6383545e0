"""All that another machine needs to carry out a training."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rollyard.core.record import Run
from rollyard.core.spec import EnvSpec
from rollyard.policies.network import checkpoint
from rollyard.policies.network.checkpoint import Checkpoint, Manifest
from rollyard.rollout.session import Played
from rollyard.runs.bundle import Parcel
from rollyard.store.store import Store
from rollyard.train.logger import Journal
from rollyard.train.rl import checkpointing
from rollyard.train.rl.recipe import Recipe
from rollyard.train.rl.recipe_loader import Member
from rollyard.train.rl.training import Training
from rollyard.util.json import JsonObject


@dataclass(frozen=True)
class Packed:
    """A checkpoint in memory."""

    serial: int
    manifest: Manifest
    files: Mapping[str, bytes]

    @staticmethod
    def of(found: Checkpoint, serial: int = 0) -> "Packed":
        files = {name: found.file(name) for name in found.manifest.sha256}
        return Packed(serial, found.manifest, files)

    @staticmethod
    def all_in(folder: Path, last: int | None = None) -> list["Packed"]:
        """Oldest first; all of them, or the last few."""
        kept = checkpoint.checkpoints_in(folder)[-last if last else None :]
        return [Packed.of(Checkpoint.read(each), checkpoint.serial_of(each)) for each in kept]

    def write(self, folder: Path) -> Path:
        return checkpoint.write(folder, self.serial, self.manifest, self.files)


def take_in(
    folder: Path, journal: Journal, events: Iterable[JsonObject], checkpoints: Iterable[Packed]
) -> None:
    """Add work that was done elsewhere. Events go first, as a checkpoint vouches for them."""
    with closing(journal):
        for event in events:
            journal.add(event)
        journal.sync()
    for each in checkpoints:
        checkpointing.add(folder, each.serial, each.manifest, each.files)


@dataclass(frozen=True)
class Consignment:
    name: str
    members: list[tuple[Member, Parcel]]
    stages: Mapping[str, list[Parcel]]
    """By a member's name: for each stage, the paths that differ between the stages."""
    parent: Packed | None
    runs: list[tuple[Run, list[Played]]]
    """Those that are cloned from."""

    @staticmethod
    def of(training: Training) -> "Consignment":
        store, recipes = training.store, [member.recipe for member in training.members]
        parcels = (Parcel.of(EnvSpec.of(each.env, next(each.legs()).options)) for each in recipes)
        cloned = {each.cloning.run for each in recipes if each.cloning and each.cloning.run}
        return Consignment(
            training.name,
            [*zip(training.members, parcels, strict=True)],
            {member.name: [*_stage_parcels(member.recipe)] for member in training.members},
            Packed.of(training.parent) if training.parent else None,
            [
                (store.run(name), [store.played(each.id) for each in store.results(name)])
                for name in (() if training.parent else sorted(cloned))
            ],
        )

    def unpack(self, folder: Path, device: torch.device) -> Training:
        """Into an empty folder on a local disk. Its path becomes part of each recipe."""
        members = []
        for member, parcel in self.members:
            env, options = parcel.unpack(folder / "members" / member.name)
            moved = {name: options[name] for name in parcel.moved if name in member.recipe.options}
            stages, own = [], self.stages[member.name]
            for number, stage in enumerate(member.recipe.stages):
                _, paths = own[number].unpack(folder / "stages" / member.name / str(number))
                stages.append(stage.model_copy(update={"options": stage.options | paths}))
            changes = {"env": env, "options": member.recipe.options | moved, "stages": stages}
            members.append(replace(member, recipe=member.recipe.model_copy(update=changes)))
        store = Store(folder / "store")
        for run, episodes in self.runs:
            store.update_run(run.id, lambda stored, run=run: run)  # type: ignore[misc]
            store.add(episodes)
        parent = Checkpoint.read(self.parent.write(folder / "parent")) if self.parent else None
        return Training(name=self.name, members=members, store=store, device=device, parent=parent)


def _stage_parcels(recipe: Recipe) -> Iterator[Parcel]:
    varied = {name for stage in recipe.stages for name in stage.options}
    for stage in recipe.stages:
        given = recipe.options | stage.options
        typed = EnvSpec.of(recipe.env, given).options
        names = (name for name in varied & given.keys() if isinstance(typed[name], Path))
        yield Parcel.of_options({name: typed[name] for name in names})
