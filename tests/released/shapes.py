"""The shape of each reply of the server and each `--json` of the command, one field to a line.

`python -m tests.released.shapes FOLDER > tests/released/VERSION/shapes.txt` pins those of the
release that is installed in FOLDER. Later ones may add fields, but may drop or retype none.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from tests.model_server import ModelServer, calls
from tests.peers import run_with
from tests.serving import serving
from tests.support import GUESS, QUIZ

DICE = "tests.support:Dice"
KINDS = {bool: "bool", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def fields(value, path):
    if value is not None:
        yield f"{path}: {KINDS[type(value)]}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from fields(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")


def replies(server, model):
    for path in (
        *("/", "/health", "/info", "/task_info", "/task_info?seed=1&env_name=quiz", "/actions"),
        *("/schema", "/metadata", "/test_auth", "/task_info?env_name=nowhere"),
    ):
        yield f"GET {path}", server.http.get(path).json()
    session = server.session("guess")
    yield "initialize", session.opened
    yield "snapshot", session("snapshot")
    yield "refused step", session("step", 422, action={"tool_name": "dance", "arguments": {}})
    if server.http.get("/task_info").json()["capabilities"].get("supports_turns"):
        yield "turn", session("turn", calls=[{"tool": "guess", "arguments": {"number": 0}}])
    yield "step", session("step", action=50)
    yield "restore", session("restore")
    yield "terminate", session("terminate")
    policy = {"model": "m", "inference_url": model.url}
    config = {"step_rewards": {"enabled": True, "step_beta": 1}}
    for form in ("compact", "full"):
        record = {"return_trace": True, "trace_format": form, "config": {"episodes": True}}
        yield f"rollout {form}", server.rollout("dice", 4, config, policy, record=record)
    guess = {"type": "call_tool", "tool_name": "guess", "arguments": {"number": 50}}
    yield "POST /reset", server.post("/reset", seed=0)
    yield "POST /step", server.post("/step", action=guess)
    yield "GET /state", server.http.get("/state").json()
    with server.socket() as socket:
        for kind, data in (
            *(("reset", {"seed": 0}), ("step", {"type": "list_tools"}), ("step", guess)),
            *(("state", {}), ("dance", {})),
        ):
            socket.send(json.dumps({"type": kind, "data": data}))
            yield f"ws {kind}", json.loads(socket.recv(30))
    headers = {}
    for method, params in (
        *(("initialize", {}), ("tools/list", {}), ("tools/call", {"name": "reset"})),
        ("tools/call", {"name": "guess", "arguments": {"number": 0}}),
    ):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = server.http.post("/mcp", json=message, headers=headers)
        headers = {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}
        yield f"mcp {method}", reply.json()


def outputs(model):
    playing = "--model", "m", "--inference-url", model.url, "--count", 2, "--repeats", 2
    for name, *args in (
        ("eval", DICE, *playing, "--run-id", "a"),
        *(("show", "a/0"), ("runs",), ("compare", "a", "a"), ("replay", "a")),
    ):
        path = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(Path(GUESS).parents[1])])
        said = run_with(None, "-m", "rollyard", name, *args, "--json", PYTHONPATH=path)
        yield f"rollyard {name}", json.loads(said)


def shapes():
    """It works in the present folder."""
    with (
        ModelServer(calls(("roll", {"bonus": 0}))) as model,
        serving(".", GUESS, QUIZ, DICE) as server,
    ):
        every = [*replies(server, model), *outputs(model)]
    return {line for name, value in every for line in fields(value, name)}


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(*sorted(shapes()), sep="\n")
