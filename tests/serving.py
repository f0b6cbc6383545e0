"""A real `rollyard serve` process on a loopback port."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from websockets.sync.client import connect

from rollyard import Store
from tests.nowhere import NOWHERE
from tests.support import COMMAND, environment, until

KEY = "ry_Kq72Zm0XwPa7Rt55Lb"
HEADERS = {"X-API-Key": KEY}


class Server:
    def __init__(self, process, folder):
        self.process, self.folder, self.store = process, folder, Store(folder / ".rollyard")
        found = until(lambda: re.search(r" at (http\S+)", self.log()) or process.poll() is not None)
        assert process.poll() is None, self.log()
        self.url = found[1]
        [self.worker] = psutil.Process(process.pid).children() or [psutil.Process(process.pid)]
        self.http = httpx.Client(base_url=self.url, headers=HEADERS, timeout=120, trust_env=False)

    def log(self):
        return (self.folder / "server.log").read_text()

    def post(self, path, status=200, **body):
        reply = self.http.post(path, json=body)
        assert reply.status_code == status, reply.text
        return reply.json() if status == 200 else reply.json()["detail"]["error"]

    def session(self, env, **config):
        """A function that posts to one session's routes."""
        opened = self.post(f"/env/{env}/initialize", env_config=config)

        def send(verb, status=200, **body):
            return self.post(f"/env/{env}/{verb}", status, env_id=opened["env_id"], **body)

        send.opened = opened
        return send

    def rollout(self, env, seed=0, config=None, policy="random", status=200, **more):
        policy = {"policy_name": policy} if isinstance(policy, str) else {"config": policy}
        env = {"env_name": env, "seed": seed, "config": config or {}}
        return self.post("/rollout", status, **{"run_id": "r", "env": env, "policy": policy} | more)

    def socket(self, path="/ws", headers=HEADERS):
        return connect(f"ws{self.url[4:]}{path}", additional_headers=headers, proxy=None)

    def gauge(self, name):
        found = re.search(rf"(?m)^rollyard_{name} (\S+)", self.http.get("/metrics").text)
        return float(found[1]) if found else 0


@contextmanager
def serving(folder, *args, **variables):
    folder = Path(folder).absolute()
    nowhere = f"{NOWHERE}/v1"
    usual = {"OPENAI_BASE_URL": nowhere, "GROQ_BASE_URL": nowhere, "ENVIRONMENT_API_KEY": KEY}
    usual |= dict.fromkeys(("OPENAI_API_KEY", "GROQ_API_KEY", "ROLLYARD_STORE"), "")
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            [*COMMAND, "serve", *map(str, args), "--port", "0"],
            cwd=folder,
            stdout=log,
            stderr=log,
            env=environment() | usual | variables,
        )
    try:
        server = Server(process, folder)
        with server.http:
            yield server
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in server.log(), server.log()
