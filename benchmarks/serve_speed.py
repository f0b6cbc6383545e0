"""What `rollyard serve` sustains, and what it holds afterwards. Every episode is stored.

python benchmarks/serve_speed.py [rollouts] [sockets] [soak]
"""

import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
from rich.console import Console
from rich.table import Table
from slow_model import slow_model

from rollyard import AsyncClient, TaskAppError

HERE = Path(__file__).parent
KEY = "benchmark-only"
LATENCY, PARALLEL, TURNS = 0.25, 128, 30

Row = tuple[str, str, str, str, str]


@contextmanager
def listening(
    command: Callable[[int], list], **variables: str
) -> Iterator[tuple[str, psutil.Popen]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = psutil.Popen(
        [sys.executable, *map(str, command(port))],
        env=os.environ | variables,
        stderr=subprocess.DEVNULL,
    )
    try:
        while True:
            assert process.poll() is None, f"{command(port)} did not start"
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}", process
    finally:
        process.kill()
        process.wait()


@contextmanager
def ours(*args: object) -> Iterator[tuple[str, psutil.Popen]]:
    with tempfile.TemporaryDirectory() as store:
        serve = ["-m", "rollyard", "serve", *args, "--store", store, "--port"]
        with listening(lambda port: [*serve, port], ENVIRONMENT_API_KEY=KEY) as server:
            yield server


async def map_concurrent(
    concurrency: int, count: int, work: Callable[[int], Awaitable[object]]
) -> None:
    numbers = iter(range(count))

    async def consume() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(consume() for _ in range(concurrency)))


def request(env: str, seed: int, model_url: str) -> dict:
    return {
        "run_id": "benchmark",
        "env": {"env_name": env, "seed": seed},
        "policy": {"config": {"model": "m", "inference_url": model_url}},
        "ops": ["agent", "env"] * TURNS,
        "record": {"return_trace": True},
    }


async def rollouts() -> AsyncIterator[Row]:
    turns, waits = [], []
    with slow_model(LATENCY) as model_url, ours("crafter") as (url, _):
        async with AsyncClient(url, KEY) as client, AsyncClient(url, KEY) as prober:

            async def roll(seed: int) -> None:
                reply = await client.rollout(request("crafter", seed, model_url))
                turns.append(reply["metrics"]["num_steps"])

            async def probe() -> None:
                began = time.perf_counter()
                await prober.health()
                waits.append(time.perf_counter() - began)

            await probe()
            began = time.perf_counter()
            rolling = asyncio.create_task(map_concurrent(PARALLEL, 4 * PARALLEL, roll))
            # On a schedule, so that a stall delays every probe that falls in it and not just one.
            async with asyncio.TaskGroup() as probes:
                while not rolling.done():
                    probes.create_task(probe())
                    await asyncio.sleep(0.02)
            await rolling
            rate, ideal = sum(turns) / (time.perf_counter() - began), PARALLEL / LATENCY
    name = f"{PARALLEL} rollouts at once, a model of {LATENCY * 1000:.0f} ms"
    yield name, f"{rate:.0f} turns/s", f"ideal: {ideal:.0f}", f"{rate / ideal:.1%}", "at least 85%"
    slow = statistics.quantiles(waits, n=100)[-1] * 1000
    yield "/health meanwhile, 99th percentile", f"{slow:.0f} ms", "", "", "at most 50 ms"


async def socket_rate(url: str, count: int, seconds: float = 3) -> float:
    call = {"type": "call_tool", "tool_name": "add", "arguments": {"amount": 1}}
    step, steps = json.dumps({"type": "step", "data": call}), 0

    async def play(_: int) -> None:
        nonlocal steps
        # It offers compression, as OpenEnv's own client does.
        async with http.ws_connect(f"{url}/ws", headers={"X-API-Key": KEY}, compress=15) as line:
            done = True
            while time.perf_counter() < began + seconds:
                await line.send_str('{"type": "reset", "data": {"seed": 0}}' if done else step)
                steps += not done
                done = (await line.receive_json())["data"]["done"]

    async with aiohttp.ClientSession() as http:
        began = time.perf_counter()
        await map_concurrent(count, count, play)
        return steps / (time.perf_counter() - began)


async def sockets() -> AsyncIterator[Row]:
    peers = {"PYTHONPATH": str(Path(sys.prefix) / "peers" / "openenv")}
    for mode, env in (("thread", "Counter"), ("inline", "InlineCounter")):
        peer = listening(lambda port, mode=mode: [HERE / "openenv_peer.py", port, mode], **peers)
        with ours(f"{HERE}/counter.py:{env}") as (our_url, _), peer as (their_url, _):
            for count in (1, 32):
                rounds = [
                    (await socket_rate(our_url, count), await socket_rate(their_url, count))
                    for _ in range(3)
                ]
                we, they = map(statistics.median, zip(*rounds, strict=True))
                name = f"/ws, {mode}, {count} socket{'s' * (count > 1)}"
                yield (
                    name,
                    f"{we:,.0f} steps/s",
                    f"OpenEnv: {they:,.0f}",
                    f"{we / they:.2f}×",
                    "at least 1.5×",
                )


async def soak() -> AsyncIterator[Row]:
    served = ours(f"{HERE}/counter.py:Counter", "crafter", "--idle-seconds", 1)
    with slow_model(LATENCY) as model_url, served as (url, server):

        async def wear(sessions: int, hang_ups: int) -> tuple[float, int, int]:
            async def session(number: int) -> None:
                env, action = (("counter", 1), ("crafter", "do"))[number // 2 % 2]
                env_id = (await client.initialize(env, number))["env_id"]
                await client.step(env, env_id, action)
                if number % 2:
                    await client.terminate(env, env_id)

            async def hang_up(seed: int) -> None:
                with suppress(TaskAppError):
                    await hasty.rollout(request("crafter", seed, model_url))

            async with AsyncClient(url, KEY) as client, AsyncClient(url, KEY, timeout=1) as hasty:
                await map_concurrent(16, sessions, session)
                await map_concurrent(100, hang_ups, hang_up)
            await asyncio.sleep(6)
            [worker] = server.children()
            return worker.memory_info().rss / 1e6, worker.num_fds(), worker.num_threads()

        # A server that has served nothing has not yet opened its store or filled its pools.
        before, after = await wear(1000, 100), await wear(20_000, 1000)
    for name, old, new in zip(("memory, MB", "open files", "threads"), before, after, strict=True):
        name = f"{name}, after 20,000 sessions and 1,000 hang-ups"
        yield name, f"{new:.0f}", f"before: {old:.0f}", f"{new / old:.2f}×", "near 1×"


async def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (rollouts, sockets, soak)}
    table = Table("serve", "ours", "against", "ratio", "target")
    for name in names or parts:
        async for row in parts[name]():
            table.add_row(*row)
    Console(width=140).print(table)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
