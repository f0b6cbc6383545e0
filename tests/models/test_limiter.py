"""Rate limits and outages. Most tests run on a simulated clock, so that minutes take no time."""

import asyncio
import random
import selectors
import time

import pytest

from rollyard import Judge, evaluate
from rollyard.core.errors import FatalFault, Fault
from rollyard.models import limiter
from rollyard.models.limiter import Limiter, waiting_for
from rollyard.models.open import open_model
from rollyard.models.settings import ModelSettings
from rollyard.models.transport import Answer, Transport
from tests.model_server import HANG, ModelServer, calls, error, says
from tests.models.test_dialects import VERDICT, Chat
from tests.support import GUESS, started

FINE = Answer(200, {}, b"", says("Hi."))
GUESSES = calls(("guess", {"number": 0}))


class Clock(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def refusal(status, **headers):
    return Answer(status, headers, b"", {"error": {"message": "No."}})


@pytest.fixture
def simulate(monkeypatch):
    """Makes `count` calls, 32 at a time, to `server(now, number)`. Gives seconds and faults."""

    def run(server, count, parallel=32, **settings):
        clock, faults, numbers = Clock(), [], iter(range(count))
        model = open_model(ModelSettings(model="m", inference_url="localhost:1", **settings))

        async def post(transport, payload, headers, **_):
            await asyncio.sleep(0.001)
            answer = await server(clock.now, int(payload.split(b'"')[-2]))
            transport.has_answered = True
            return answer

        async def consume():
            for number in numbers:
                try:
                    await model.complete({"messages": [{"content": str(number)}]})
                except FatalFault:
                    raise
                except Fault as fault:
                    faults.append(fault.cause)

        async def main():
            async with asyncio.TaskGroup() as group:
                for _ in range(parallel):
                    group.create_task(consume())

        monkeypatch.setattr(Transport, "post", post)
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = lambda: clock.now
        try:
            loop.run_until_complete(main())
        finally:
            loop.close()
        return clock.now, faults

    return run


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("headers", [{}, {"Retry-After": "1"}])
def test_a_cap_on_connections_is_found_and_kept_full(simulate, status, headers):
    rng, busy, worked, refused = random.Random(0), [0], [], []

    async def server(now, number):
        if busy[0] >= 4:
            refused.append(number)
            return refusal(status, **headers)
        busy[0] += 1
        worked.append(rng.uniform(0.1, 0.5))
        await asyncio.sleep(worked[-1])
        busy[0] -= 1
        return FINE

    seconds, faults = simulate(server, 600)
    assert (faults, sum(worked) / 4 / seconds > 0.9, len(refused) < 90) == ([], True, True)


@pytest.mark.parametrize(("rate", "latency"), [(20, 0.01), (20, 0.2), (5, 2), (0.5, 0.3)])
@pytest.mark.parametrize("headers", [{}, {"Retry-After": "1"}])
def test_a_token_bucket_is_kept_near_empty(simulate, rate, latency, headers):
    bucket = {"tokens": 5, "at": 0}

    async def server(now, number):
        bucket.update(tokens=min(5, bucket["tokens"] + (now - bucket["at"]) * rate), at=now)
        if bucket["tokens"] < 1:
            return refusal(429, **headers)
        bucket["tokens"] -= 1
        await asyncio.sleep(latency)
        return FINE

    seconds, faults = simulate(server, 600)
    assert (faults, 600 / rate / seconds > 0.9) == ([], True)


def test_the_pace_comes_back_once_a_limit_is_lifted(simulate):
    busy = [0]

    async def server(now, number):
        if now < 60 and busy[0] >= 2:
            return refusal(429)
        busy[0] += 1
        await asyncio.sleep(1)
        busy[0] -= 1
        return FINE

    seconds, _ = simulate(server, 120 + 32 * 60)
    assert seconds < 60 + 60 + 25


@pytest.mark.parametrize("parallel", [1, 32])
@pytest.mark.parametrize("down", ["unreachable", "connection_lost", 502, 503, 529, 500])
def test_an_outage_of_two_minutes_is_waited_out_with_few_requests(simulate, down, parallel):
    tried, said = [], set()

    async def server(now, number):
        if not 5 < now < 125:
            await asyncio.sleep(1)
            return FINE
        tried.append(now)
        said.update(waiting_for())
        if isinstance(down, str):
            raise Fault(down, "No.")
        return refusal(down)

    seconds, faults = simulate(server, 20 * parallel, parallel)
    if (down, parallel) == (500, 1):  # One request's 500 cannot be told from a fault of its own.
        assert set(faults) == {"server_error"}
        return
    assert (faults, len(tried) < 2 * parallel + 40, seconds < 120 + 20 + 10) == ([], True, True)
    assert any(each.startswith("waiting for localhost:1, down for 1") for each in said)


def test_an_outage_that_lasts_stops_the_run_and_fails_no_episode_first(simulate):
    async def server(now, number):
        return FINE if number < 40 else refusal(503)

    with pytest.RaisesGroup(pytest.RaisesExc(FatalFault, match="10 minutes. Resume")):
        simulate(server, 100)


def test_a_request_that_breaks_the_server_fails_alone(simulate):
    async def server(now, number):
        await asyncio.sleep(0.5)
        return refusal(500) if number in (50, 51, 52) else FINE

    assert simulate(server, 400)[1] == ["server_error"] * 3


def test_with_a_number_of_retries_an_outage_is_not_waited_out(simulate):
    async def server(now, number):
        return FINE if number < 40 else refusal(503)

    seconds, faults = simulate(server, 72, retries=2)
    assert (len(faults), seconds < 15) == (32, True)


def test_a_long_retry_after_pauses_every_request(simulate):
    tried = []

    async def server(now, number):
        tried.append(now)
        await asyncio.sleep(0.1)
        return refusal(429, **{"Retry-After": "30"}) if number and now < 30 else FINE

    assert simulate(server, 50, 4)[1] == []
    assert not [now for now in tried if 1 < now < 30]


def test_all_roles_share_one_endpoints_limit(monkeypatch):
    busy, made = [0], []
    monkeypatch.setattr(limiter, "Limiter", lambda name: made.append(name) or Limiter(name))

    async def answer(body):
        if busy[0] >= 2:
            return error(429, "Too many at once.")
        busy[0] += 1
        await asyncio.sleep(0.01)
        busy[0] -= 1
        return VERDICT

    with ModelServer(answer) as server:
        judge = Judge("judge", inference_url=server.url, api="messages")
        choices = {"options": {"url": server.url}, "judge": judge}
        report = evaluate(Chat, server.policy(), seeds=range(48), **choices)
    assert (report.failed, len(made), report.model.retries > 0) == (0, 1, True)


def test_the_progress_line_shows_an_outage_and_an_unanswered_request_holds_back_no_other(store):
    began = []

    def answer(body):
        began.append(time.monotonic())
        if len(began) == 1:
            return HANG
        return error(503, "Loading.") if len(began) > 9 and began[-1] < began[9] + 6 else GUESSES

    with ModelServer(answer) as server:
        flags = ("--model", "m", "--inference-url", server.url, "--max-turns", 2, "--run-id", "r")
        with started("eval", GUESS, *flags, "--count", 20, "--parallel", 4) as command:
            try:
                lines = []
                while not (lines and lines[-1].startswith("19/20")):
                    lines.append(command.stderr.readline())
                    assert lines[-1], lines
            finally:
                command.kill()
    assert any("; waiting for 127.0.0.1:" in line and "down for" in line for line in lines)
    assert (store.tally("r").episodes, store.tally("r").failed) == (19, 0)


def test_an_outage_that_follows_a_rate_limit_fails_nothing(simulate):
    busy = [0]

    async def server(now, number):
        if 3 < now < 123 or busy[0] >= 2:
            return refusal(502 if 3 < now < 123 else 429)
        busy[0] += 1
        await asyncio.sleep(0.3)
        busy[0] -= 1
        return FINE

    assert simulate(server, 40, 4)[1] == []


def test_the_last_few_requests_fail_if_each_breaks_the_server(simulate):
    async def server(now, number):
        return refusal(500) if number >= 8 else FINE

    seconds, faults = simulate(server, 12, 4)
    assert (faults, seconds < 300) == (["server_error"] * 4, True)
