"""A program that only calls its model: `python caller.py PATH CALLS [BARRIER]`.

With a folder as the barrier, it first waits until that holds the file `go`.
"""

import json
import os
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

dialect, calls = sys.argv[1], int(sys.argv[2])
url = urlsplit(os.environ["OPENAI_BASE_URL"])
line = HTTPConnection(url.netloc)
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
if folder := next(map(Path, sys.argv[3:]), None):
    (folder / os.environ["ROLLYARD_SEED"]).touch()
    while not (folder / "go").exists():
        time.sleep(0.2)
for number in range(calls):
    if number % 20 == 0:
        messages = [{"role": "user", "content": f"Begin {number}."}]
    body = {"model": "m", "max_tokens": 100, "messages": messages}
    line.request("POST", f"{url.path}/{dialect}", json.dumps(body), headers)
    reply = line.getresponse()
    assert reply.status == 200, reply.read()
    reply.read()
    messages.append({"role": "assistant", "content": "I move north, to find water and stone."})
    messages.append({"role": "user", "content": "You did move_up. Nothing has changed."})
