"""The note in a training's folder by which the same command finds its trainer again."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from rollyard.core.errors import UsageError
from rollyard.store.training_log import read_plan
from rollyard.train.rl.training import Training
from rollyard.util.files import replace_text

TICKET = "modal.json"


@dataclass(frozen=True, slots=True)
class JobHandle:
    """It is there from just before a trainer starts until all its work has been fetched."""

    folder: str
    settings: str
    app: str
    call: str | None = None
    format: Literal[1] = 1

    @staticmethod
    def read(out: Path) -> "JobHandle | None":
        try:
            return _TICKET.validate_json((out / TICKET).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise UsageError(
                f"{out / TICKET} is damaged, or of a later rollyard. Stop the training that "
                "`modal app list` may show, and delete that file."
            ) from None

    def write(self, out: Path) -> None:
        replace_text(out / TICKET, _TICKET.dump_json(self, indent=1).decode())

    def to_give_up(self, out: Path) -> str:
        return f"run `modal app stop {self.app}` and delete {out / TICKET}"


_TICKET = TypeAdapter(JobHandle)


def settings_of(training: Training, out: Path) -> str:
    """A digest of what is trained, as the folder's plan records it."""
    planned = read_plan(out)["members"]
    recipes = [(each.name, planned[each.name]["recipe"]) for each in training.members]
    return hashlib.sha256(repr(recipes).encode()).hexdigest()
