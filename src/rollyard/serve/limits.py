"""What a server will take on."""

from dataclasses import dataclass, fields

from rollyard.core.errors import UsageError

_PARSER_DEPTH = 180


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A server's limits on requests, sessions and rollouts."""

    max_body_bytes: int = 8 * 2**20
    max_depth: int = 64
    """How deeply a body's JSON may nest."""
    max_ops: int = 100_000
    max_sessions: int = 1024
    max_snapshots: int = 32
    """How many snapshots one session may keep."""
    max_rollouts: int = 256
    """How many rollouts are played at once."""
    max_queue: int = 1024
    """Rollouts that may wait for their turn."""
    idle_seconds: float = 1800.0
    grace_seconds: float = 30.0
    """How long running rollouts get to finish after SIGTERM."""

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value, may_be_zero = getattr(self, name), name in ("max_queue", "grace_seconds")
            if not (0 < value < 1e15 or (may_be_zero and value == 0)):
                raise UsageError(f"{name} is {value}. It must be above 0.")
        if self.max_depth > _PARSER_DEPTH:
            raise UsageError(f"max_depth is {self.max_depth}. It may be at most {_PARSER_DEPTH}.")
