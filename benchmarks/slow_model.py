"""A chat server that calls the first tool after a fixed wait, in a process of its own."""

import asyncio
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

WORDS = ("tree", "water", "stone", "cow", "north", "south", "near", "need", "find", "then", "the")


@contextmanager
def slow_model(seconds: float) -> Iterator[str]:
    """Gives the server's address. Its moves are harmless ones in Crafter."""
    command = [sys.executable, __file__, str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


async def serve(seconds: float) -> None:
    rng = random.Random(0)

    async def complete(request: web.Request) -> web.Response:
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
                "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
                "usage": {"prompt_tokens": size // 4, "completion_tokens": 30},
            }
        )

    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
