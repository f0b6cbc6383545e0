"""The file in a training's folder by which the same command finds its Modal job again."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from rollyard.core.errors import UsageError
from rollyard.store.training_log import read_plan
from rollyard.train.rl.training import Training
from rollyard.util.files import replace_text

HANDLE_FILE = "modal.json"


@dataclass(frozen=True, slots=True)
class JobHandle:
    """The ids of a job on Modal.

    Its file is there from just before the job starts until all its work has been fetched.
    """

    folder: str
    settings: str
    app: str
    call: str | None = None
    format: Literal[1] = 1

    @staticmethod
    def read(out: Path) -> "JobHandle | None":
        """Return a folder's handle, or None if it has no job on Modal."""
        try:
            return _HANDLE.validate_json((out / HANDLE_FILE).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise UsageError(
                f"{out / HANDLE_FILE} is damaged, or of a later rollyard. Stop the training that "
                "`modal app list` may show, and delete that file."
            ) from None

    def write(self, out: Path) -> None:
        replace_text(out / HANDLE_FILE, _HANDLE.dump_json(self, indent=1).decode())

    def to_give_up(self, out: Path) -> str:
        """Return the instructions for abandoning the job."""
        return f"run `modal app stop {self.app}` and delete {out / HANDLE_FILE}"


_HANDLE = TypeAdapter(JobHandle)


def settings_of(training: Training, out: Path) -> str:
    """Return a hash of what is trained, as the folder's plan records it."""
    planned = read_plan(out)["members"]
    recipes = [(each.name, planned[each.name]["recipe"]) for each in training.members]
    return hashlib.sha256(repr(recipes).encode()).hexdigest()
