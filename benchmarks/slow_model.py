"""A chat server that calls the first tool after a fixed wait, in a process of its own."""

import asyncio
import json
import math
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web

BURST = 10
WORDS = ("tree", "water", "stone", "cow", "north", "south", "near", "need", "find", "then", "the")


@dataclass
class Limit:
    """A cap on requests at once, and a bucket of `BURST` that refills at `rate` a second."""

    at_once: float
    rate: float
    in_hand: int = 0
    tokens: float = BURST
    filled: float = 0.0

    def admits(self) -> bool:
        now = time.monotonic()
        self.tokens, self.filled = min(BURST, self.tokens + (now - self.filled) * self.rate), now
        if admitted := self.in_hand < self.at_once and (self.tokens >= 1 or not self.rate):
            self.in_hand, self.tokens = self.in_hand + 1, self.tokens - 1
        return admitted


@contextmanager
def slow_model(
    seconds: float, at_once: float = math.inf, rate: float = 0, port: int = 0
) -> Iterator[str]:
    """Gives the server's address. Its moves are harmless ones in Crafter."""
    command = [sys.executable, __file__, *map(str, (seconds, at_once, rate, port))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


async def serve(seconds: float, limit: Limit, port: int) -> None:
    rng = random.Random(0)

    async def complete(request: web.Request) -> web.Response:
        if not limit.admits():
            return web.json_response(
                {"error": {"message": "Slow down."}}, status=429, headers={"Retry-After": "1"}
            )
        try:
            return await answer(request)
        finally:
            limit.in_hand -= 1

    async def answer(request: web.Request) -> web.Response:
        due = asyncio.create_task(asyncio.sleep(seconds))
        size = len(await request.read())
        arguments = {
            "actions": [rng.choice(["move_left", "move_right", "move_up", "move_down", "do"])],
            "reasoning": " ".join(rng.choices(WORDS, k=12)),
        }
        function = {"name": "interact", "arguments": json.dumps(arguments)}
        call = {"id": f"call_{rng.getrandbits(64):x}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        await due
        return web.json_response(
            {
                **{"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "m"},
                "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
                "usage": {
                    "prompt_tokens": size // 4,
                    "completion_tokens": 30,
                    "total_tokens": size // 4 + 30,
                },
            }
        )

    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    seconds, at_once, rate, port = map(float, sys.argv[1:])
    asyncio.run(serve(seconds, Limit(at_once, rate), int(port)))
