"""Saving a learner's whole state in a checkpoint, and restoring it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import load, save

from rollyard.core.errors import UsageError
from rollyard.policies.network import checkpoint
from rollyard.policies.network.checkpoint import TRAINING, WEIGHTS, Checkpoint, Manifest
from rollyard.policies.network.weights import network_of
from rollyard.train.rl.learner import Learner, Progress


def save_checkpoint(learner: Learner, folder: Path, *, lasting: bool) -> Path:
    """Save the weights, the optimiser and the environments, and return the checkpoint's path."""
    tensors = {
        f"optimiser.{number}.{name}": value
        for number, state in learner.optimiser.state_dict()["state"].items()
        for name, value in state.items()
    }
    if (collector := learner.collector) and (arrays := collector.vec_env.state()):
        arrays |= {"returns": collector.returns, "lengths": collector.lengths}
        tensors |= {name: torch.tensor(np.array(each, order="C")) for name, each in arrays.items()}
        tensors["memory"] = collector.lstm_state
    if novelty := learner.novelty:
        tensors["novelty.shares"] = torch.tensor(novelty.shares)
        tensors["novelty.seen"] = torch.tensor(novelty.seen)
    manifest = Manifest(
        env=learner.specs[0].name,
        options=learner.options[learner.stage],
        layout=learner.network.layout,
        shape=learner.network.shape,
        origin=learner.origin,
        progress=asdict(learner.progress) | {"stage": learner.stage, "lasting": lasting},
    )
    files = {WEIGHTS: learner.network.state_dict(), TRAINING: tensors}
    data = {
        name: save({k: v.cpu().contiguous() for k, v in each.items()})
        for name, each in files.items()
    }
    progress = learner.progress
    return add(folder, progress.epochs + progress.updates + len(progress.appraised), manifest, data)


def add(folder: Path, serial: int, manifest: Manifest, data: Mapping[str, bytes]) -> Path:
    """Write a checkpoint, prune older ones, and return its path.

    Those taken at an evaluation are kept. Of the others, the latest two are.
    """
    earlier = checkpoint.checkpoints_in(folder)
    written = checkpoint.write(folder, serial, manifest, data)
    for old in earlier[:-1]:
        with suppress(OSError, UsageError):  # A damaged one is no reason to stop training.
            if Checkpoint.read(old).manifest.progress.get("lasting") is False:
                checkpoint.remove(old)
    return written


def has_learnt(folder: Path) -> bool:
    """Return whether a trial has a checkpoint beyond the first, which precedes any learning."""
    return any(checkpoint.serial_of(each) > 1 for each in checkpoint.checkpoints_in(folder))


def resume(learner: Learner, found: Checkpoint) -> None:
    """Restore a learner from a checkpoint. Environments with no snapshots start new episodes."""
    made = found.manifest
    try:
        learner.progress = TypeAdapter(Progress).validate_python(made.progress)
        learner.stage = range(len(learner.resolved_stages))[made.progress["stage"]]
    except (ValidationError, LookupError, TypeError):
        raise checkpoint.damaged(found.folder, "its progress cannot be read") from None
    if made.layout != learner.network.layout:
        raise checkpoint.damaged(found.folder, "the environment now has other observations")
    device = next(learner.network.parameters()).device
    learner.network = network_of(made, found.file(WEIGHTS), found.folder).to(device)
    learner.optimiser = learner.new_optimiser()
    tensors, whole = load(found.file(TRAINING)), learner.optimiser.state_dict()
    for key, value in tensors.items():
        if key.startswith("optimiser."):
            _, number, name = key.split(".")
            whole["state"].setdefault(int(number), {})[name] = value.clone()
    learner.optimiser.load_state_dict(whole)
    if (novelty := learner.novelty) and "novelty.seen" in tensors:
        novelty.shares[:], novelty.seen[:] = (
            tensors[f"novelty.{name}"].numpy() for name in ("shares", "seen")
        )
    if "memory" in tensors:
        collector, arrays = learner.enter(learner.stage), {k: v.numpy() for k, v in tensors.items()}
        if collector.vec_env.restore(arrays):
            collector.lstm_state[:] = tensors["memory"]
            collector.returns[:], collector.lengths[:] = arrays["returns"], arrays["lengths"]
