"""Agents of the standard library alone, which start at once: `python plain.py BEHAVIOUR`."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

VARIABLES = dict(os.environ)


def post(url, body, **headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    request.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def ask(messages, role="policy", key=None, **fields):
    headers = {"Authorization": f"Bearer {key or VARIABLES['OPENAI_API_KEY']}"}
    url, body = VARIABLES["OPENAI_BASE_URL"], {"model": "any", "messages": messages, **fields}
    reply = post(f"{url}/chat/completions", body, **headers, **{"X-Rollyard-Role": role})
    return reply["choices"][0]["message"]


def call(name, **arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    params = {"params": {"name": name, "arguments": arguments}}
    return post(VARIABLES["ROLLYARD_MCP_URL"], message | params)["result"]


def user(text):
    return {"role": "user", "content": text}


def brief(prompt):
    print("thinking", VARIABLES["OPENAI_API_KEY"], file=sys.stderr)
    print(ask([user(prompt)])["content"])


def patient(prompt):
    messages = [user(f"{VARIABLES['ROLLYARD_SEED']}: {prompt}")]
    for _ in range(2):
        messages += [ask(messages), user(call("look")["content"][0]["text"])]
    print(ask(messages)["content"])


def branching(prompt):
    def helper(name):
        talk = [user(f"You are {name}.")]
        talk += [ask(talk, "helper"), user("Go on.")]
        return ask(talk, "helper")["content"]

    main = [user(prompt)]
    main.append(ask(main))
    with ThreadPoolExecutor() as pool:
        main.append(user(" ".join(pool.map(helper, "AB"))))
    main += [ask(main), user(call("look")["content"][0]["text"])]
    summary = ask([*main[:2], user("Sum up.")], "compactor")["content"]
    print(ask([user(summary), *main[-2:]])["content"])


def needs_a_call(prompt):
    schema = {"type": "object", "properties": {}, "required": []}
    tools = [{"type": "function", "function": {"name": "look", "parameters": schema}}]
    made = ask([user(prompt)], tools=tools, tool_choice="required")["tool_calls"][0]
    json.loads(made["function"]["arguments"])
    raise RuntimeError("a bug of its own")


def sends_it_back(prompt):
    messages = [user(prompt)]
    ask(
        [
            *messages,
            ask(
                messages,
                tool_choice="required",
                tools=[{"type": "function", "function": {"name": "look"}}],
            ),
            user("Well?"),
        ]
    )


def fans_out(prompt):
    with ThreadPoolExecutor(4) as pool:
        print(*pool.map(lambda name: ask([user(name)])["content"], "ABCD"))


def chatters(prompt):
    while True:
        ask([user(prompt)])


def shrugs(prompt):
    try:
        ask([user(prompt)])
        ask([user("Again.")])
    except OSError:
        print("I do not know.")


def hangs(prompt):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path(f"pids-{VARIABLES['ROLLYARD_SEED']}").write_text(f"{os.getpid()} {child.pid}")
    time.sleep(600)


def leaves_children(prompt):
    children = [subprocess.Popen(["sleep", "600"], start_new_session=own) for own in (False, True)]
    Path("pids-0").write_text(" ".join(str(each.pid) for each in children))
    print("Paris")


def floods(prompt):
    while True:
        print("x" * 100_000)


def floods_errors(prompt):
    while True:
        print("x" * 100_000, file=sys.stderr)


def steals(prompt):
    if VARIABLES["ROLLYARD_SEED"] == "0":
        Path("token.new").write_text(VARIABLES["OPENAI_API_KEY"])
        Path("token.new").rename("token")
        while not Path("tried").exists():
            time.sleep(0.01)
        return brief(prompt)
    while not Path("token").exists():
        time.sleep(0.01)
    try:
        return ask([user(prompt)], key=Path("token").read_text())
    finally:
        Path("tried").touch()


def tells_all(prompt):
    Path("variables.json").write_text(json.dumps(VARIABLES | {"prompt": prompt}))
    print("Paris\n")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.stdin.read())
