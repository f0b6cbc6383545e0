"""Running out of memory, as an error that says what to lower."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rollyard.core.errors import UsageError


@contextmanager
def within_memory(remedy: str) -> Iterator[None]:
    """Turn running out of memory into a `UsageError` that ends with `remedy`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, PyTorch has no class for it.
        known = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (known or "CPUAllocator" in str(error)):
            raise
        raise UsageError(f"the training does not fit in memory. {remedy}") from None
