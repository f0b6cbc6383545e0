"""Training a network from Python."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rollyard.core.errors import UsageError, needing
from rollyard.core.run_ids import as_run_id
from rollyard.store.store import Store
from rollyard.train.rl.recipe_loader import Trial, members_of
from rollyard.util.json import JsonObject

if TYPE_CHECKING:
    from torch import nn

Location = str | os.PathLike[str]


def train_network(
    recipe: Location,
    settings: Mapping[str, object] | None = None,
    *,
    out: Location | None = None,
    start_from: Location | None = None,
    max_minutes: float | None = None,
    device: str | None = None,
    threads: int | None = None,
    store: Store | Location | None = None,
    on_event: Callable[[JsonObject], bool | None] | None = None,
) -> JsonObject:
    """Train or resume what `rollyard train` would, and return the report that its `--json` prints.

    `settings` are its `--set`. `on_event` gets each line of `events.jsonl`, with the name of its
    `network`. If that returns True or raises an error, the training stops at a checkpoint.
    """
    with needing("train", "train_network"):
        from rollyard.policies.network.checkpoint import Checkpoint
        from rollyard.policies.network.threads import torch_threads
        from rollyard.train.memory import within_memory
        from rollyard.train.rl.training import SMALLER, Training, device_named
    if not ((max_minutes or 0) >= 0 and (threads is None or threads >= 1)):
        raise UsageError("max_minutes must be 0 or more, and threads 1 or more.")
    if not (isinstance(recipe, str | os.PathLike) and isinstance(settings or {}, Mapping)):
        raise UsageError(
            "give the name of a recipe, a file or an environment, and a dict of settings."
        )
    name, raised = os.fspath(recipe), []

    def tell(trial: Trial, event: JsonObject) -> bool:
        try:
            return on_event is not None and _is_true(on_event(event | {"network": trial.name}))
        except Exception as error:  # noqa: BLE001  (raised again once the checkpoint is written)
            raised.append(error)
            return True

    training = Training(
        name=name,
        members=members_of(name, settings or {}),
        store=Store.of(store),
        device=device_named(device),
        parent=Checkpoint.find(start_from) if start_from else None,
    )
    seconds = math.inf if max_minutes is None else 60 * max_minutes
    with within_memory(SMALLER), torch_threads(threads), training.store:
        report = training.run(Path(out or default_folder(name)), seconds=seconds, on_event=tell)
    if raised:
        raise raised[0]
    return report


def load_network(path: Location) -> "nn.Module":
    """Return a checkpoint's network as a plain module on the CPU, which `torch.export` accepts.

    `module(observations, state, mask=None)` takes a batch, and returns the likeliest actions, the
    actor's outputs, the values and the next state. `module.initial_state(count)` starts episodes.
    """
    with needing("train", "load_network"):
        from rollyard.policies.network.portable import PortableNetwork
    return PortableNetwork.load(path)


def _is_true(answer: object) -> bool:
    """Return whether a callback said True. Another result, such as a count, stops nothing."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


def default_folder(recipe: str) -> Path:
    """Return where a recipe is trained if no folder is named."""
    return Path("trained", as_run_id(Path(recipe).name.removesuffix(".toml")))
