"""Running a server of this folder on a loopback port that the system picks."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.peers import path_of

QUIET = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_OFFLINE": "1",
    "OTEL_SDK_DISABLED": "true",
}


@contextmanager
def listening(script, peer=None):
    """The server's URL. The script gets the number of a socket that listens already."""
    variables = os.environ | QUIET | ({"PYTHONPATH": path_of(peer)} if peer else {})
    with socket.create_server(("127.0.0.1", 0)) as held:
        held.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        command = [sys.executable, "-P", Path(__file__).with_name(script), str(held.fileno())]
        process = subprocess.Popen(command, pass_fds=[held.fileno()], env=variables)
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
    try:
        yield url
    finally:
        process.kill()
        process.wait()
