"""A server whose disk is full, and one whose caller has stopped reading."""

import json
import resource
import socket
from contextlib import ExitStack

from websockets.sync.client import connect

from tests.serving import HEADERS, serving
from tests.support import GUESS, until

WIN = {"type": "step", "data": {"tool_name": "guess", "arguments": {"number": 50}}}


def test_a_socket_is_told_done_only_of_episodes_that_were_kept(tmp_path):
    with serving(tmp_path, GUESS) as server, server.socket() as line:

        def play():
            for message in ({"type": "reset", "data": {"seed": 0}}, WIN):
                line.send(json.dumps(message))
                answer = json.loads(line.recv(30))["data"]
            return answer

        server.worker.rlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
        answers = [play() for _ in range(40)]
        done = [each for each in answers if each.get("done")]
        assert {each["cause"] for each in answers if each not in done} == {"store_error"}
        assert 0 < len(done) == sum(tally.episodes for _, tally in server.store.tallies())
        health = server.http.get("/health").json()
        assert (health["healthy"], "Free some space" in health["error"]) == (False, True)

        session = server.session("guess")
        session("step", 507, action=50)
        assert session("terminate")["return"] is None

        server.worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert play()["done"]
        assert server.http.get("/health").json()["healthy"]


def test_a_socket_that_stops_reading_does_not_hold_up_the_end(tmp_path):
    with (
        serving(tmp_path, "crafter", "--set", "image=true", "--grace-seconds", 600) as server,
        ExitStack() as stack,
    ):
        plain = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        line = stack.enter_context(
            connect(f"ws{server.url[4:]}/ws", sock=plain, additional_headers=HEADERS, max_queue=1)
        )
        for _ in range(1000):
            line.send(json.dumps({"type": "reset", "data": {"seed": 0}}))
        until(lambda: server.worker.cpu_percent(0.5) < 5)
        server.process.terminate()
        assert server.process.wait(30) == 0
        plain.close()
