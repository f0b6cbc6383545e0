"""Sharing an event loop fairly among many episodes."""

import asyncio
from weakref import WeakValueDictionary

_locks: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


async def yield_to_loop() -> None:
    """Let the loop do its I/O, and go on once those who came earlier have: one for each round.

    A loop runs all that is ready before it looks at its sockets again. So if a hundred replies
    arrive together, no next request leaves, and no health check is answered, until all hundred
    are dealt with; and the next hundred replies then arrive together again.
    """
    loop = asyncio.get_running_loop()
    lock = _locks.get(loop) or _locks.setdefault(loop, asyncio.Lock())
    async with lock:
        await asyncio.sleep(0)
