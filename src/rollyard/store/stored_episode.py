"""An episode in the form in which it is stored, and sent between processes."""

from dataclasses import dataclass, field, replace

from rollyard.core.agent_view import view_of
from rollyard.core.errors import RollyardError
from rollyard.core.model import POLICY
from rollyard.core.record import Episode, Result, Run
from rollyard.core.usage import Usage
from rollyard.models.usage import count_call
from rollyard.store.trace import read_trace, written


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

    def own_view(self) -> "StoredEpisode":
        """Return it with nothing of any other agent's, for whoever played its seat."""
        if not self.result.agents:
            return self
        view = view_of(self.episode())
        result = replace(view.result, agent=None, usage=Usage(), usage_by_role={})
        for exchange in view.exchanges:
            exchange.agent = POLICY if exchange.agent == self.result.agent else exchange.agent
            count_call(result, exchange)
        trace = written(view)
        return StoredEpisode(result, trace.finish(), trace.pictures, self.fatal)
