"""Fields that one environment adds to the task app's replies, for clients that expect them."""

from collections.abc import Iterable, Sequence

from rollyard.core.record import Result
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Call, Step
from rollyard.core.tasks import Task
from rollyard.util.json import JsonObject


class Additions:
    """What is added to a reply, and never stored, so that it changes no episode. Here, nothing.

    An environment names its own subclass in `__rollyard_additions__`, which takes no tool's name.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec

    @staticmethod
    def of(spec: EnvSpec) -> "Additions":
        kind: type[Additions] = getattr(spec.cls, "__rollyard_additions__", Additions)
        return kind(spec)

    def observation(self, shown: JsonObject) -> JsonObject:
        """Return an observation with its further fields. `shown` must not be changed."""
        return shown

    def step_info(self, calls: Sequence[Call], steps: Sequence[Step]) -> JsonObject:
        """Return further fields for the `info` of a turn with these calls and steps."""
        return {}

    def details(self, result: Result, tasks: Iterable[Task], *, seeded: bool) -> JsonObject:
        """Return further fields about an episode. `seeded` says whether its caller gave a seed."""
        return {}
