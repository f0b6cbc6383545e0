"""Sharing an event loop fairly among many episodes."""

import asyncio
import time
from collections import deque
from weakref import WeakValueDictionary

_ROUND_SECONDS = 0.005
_MOST_A_ROUND = 32


class _Queue:
    """The tasks that wait to go on. Each round of the loop lets a few milliseconds' worth go.

    To let one go at a time would double the cost of a turn, as each would find the caches cold.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting: deque[asyncio.Future[None]] = deque()
        self._loop = loop
        loop.call_soon(self._release, 0, 0.0)

    def _release(self, before: int, began: float) -> None:
        """Let some go, by how long the last round took for the `before` that it let go."""
        now = time.perf_counter()
        fitting = int(before * _ROUND_SECONDS / max(now - began, 1e-6))
        count = min(max(fitting, 1), _MOST_A_ROUND, len(self.waiting))
        for _ in range(count):
            if not (turn := self.waiting.popleft()).done():
                turn.set_result(None)
        if count:
            self._loop.call_soon(self._release, count, now)
        else:
            del _queues[self._loop]


_queues: WeakValueDictionary[asyncio.AbstractEventLoop, _Queue] = WeakValueDictionary()


async def yield_to_loop() -> None:
    """Let the loop do its I/O, and go on once those who came earlier have.

    A loop runs all that is ready before it looks at its sockets again. So if a hundred replies
    arrive together, no next request leaves, and no health check is answered, until all hundred
    are dealt with; and the next hundred replies then arrive together again.
    """
    loop = asyncio.get_running_loop()
    queue = _queues.get(loop) or _queues.setdefault(loop, _Queue(loop))
    queue.waiting.append(turn := loop.create_future())
    await turn
