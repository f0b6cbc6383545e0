"""An episode in the form in which it is stored, and sent between processes."""

from dataclasses import dataclass, field

from rollyard.core.errors import RollyardError
from rollyard.core.record import Episode, Result, Run
from rollyard.store.trace import read_trace


@dataclass(slots=True)
class StoredEpisode:
    """An episode's result, with its turns as a compressed trace.

    `fatal` is set if what failed it would fail every other. A server or a trainer sets
    `target_run`, the run to add it to, and the store then gives it its id.
    """

    result: Result
    trace: bytes
    pictures: dict[str, str] = field(default_factory=dict)
    fatal: RollyardError | None = None
    target_run: Run | None = None
    amends: bool = False
    """Whether it replaces a scored episode, to which it only adds model calls."""

    def episode(self) -> Episode:
        """Return the whole episode. A picture that is only in the store has an empty address."""
        return read_trace(self.result, self.trace, lambda digest: self.pictures.get(digest, ""))
