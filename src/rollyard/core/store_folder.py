"""Where the store is."""

import os
from pathlib import Path


def store_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("ROLLYARD_STORE") or ".rollyard").expanduser().absolute()
