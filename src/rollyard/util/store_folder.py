"""Where the store is."""

import os
from pathlib import Path

from rollyard.util.files import expanded


def store_folder(given: str | os.PathLike[str] | None = None) -> Path:
    """Return the given folder, or else ROLLYARD_STORE, or else `.rollyard`."""
    return expanded(given or os.environ.get("ROLLYARD_STORE") or ".rollyard").absolute()
