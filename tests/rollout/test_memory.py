"""A finished episode frees its environment at once, and not at the next full collection."""

import gc
import weakref

import pytest
from fastapi.testclient import TestClient

from rollyard import Env, Step, create_app, evaluate, language_model, tool
from tests.model_server import ModelServer, calls
from tests.serving import HEADERS, KEY

ALIVE = weakref.WeakSet()


class Counted(Env):
    """Joins ALIVE."""

    max_turns = 3

    def reset(self, seed):
        ALIVE.add(self)
        return "Go."

    @tool
    def go(self) -> Step:
        """Go on."""
        return Step("On.")


@pytest.fixture(autouse=True)
def no_collection():
    ALIVE.clear()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("isolation", ["thread", "inline"])
def test_a_run_keeps_no_environment(isolation):
    with ModelServer(calls(("go", {}))) as model:
        policy = language_model("m", inference_url=model.url)
        assert evaluate(Counted, policy, seeds="0-19", parallel=2, isolation=isolation).turns == 60
    assert len(ALIVE) <= 2


def test_a_server_keeps_no_environment():
    with TestClient(create_app(Counted, keys=[KEY]), headers=HEADERS) as client:
        for _ in range(10):
            opened = client.post("/env/counted/initialize", json={}).json()
            session = {"env_id": opened["env_id"]}
            step = session | {"action": {"tool_name": "go", "arguments": {}}}
            assert client.post("/env/counted/step", json=step).is_success
            assert client.post("/env/counted/terminate", json=session).is_success
            assert client.post("/rollout", json={"policy": {"policy_name": "random"}}).is_success
            with client.websocket_connect("/ws") as socket:
                socket.send_json({"type": "reset", "data": {}})
                assert socket.receive_json()["type"] == "observation"
        assert len(ALIVE) <= 2
