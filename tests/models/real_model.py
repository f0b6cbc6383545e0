"""A small real model, and a real server for it that we did not write."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_UPDATE_CHECK"] = "1"


class Later:
    """A module of the llm extra, imported on first use: every worker collects every test file."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith(("__", "_pytest", "pytest")):  # Collection asks for these.
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name, reason="needs the llm extra"), attribute)


@pytest.fixture(scope="module")
def one_thread():
    """On cores that other tests share, torch's threads spend their time waiting for each other."""
    torch = pytest.importorskip("torch", reason="needs the llm extra")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@cache
def smol_folder():
    """The model's folder, downloaded if need be. Skips the test if it cannot be had."""
    pytest.importorskip("transformers", reason="needs the llm extra")
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{SMOL} cannot be downloaded: {error}")


@contextmanager
def transformers_serve(log):
    """Serve the model under the name `smol_folder()`, and yield the address."""
    folder = smol_folder()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    variables = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=variables)
    try:
        deadline = time.monotonic() + 300
        while not _is_listening(port):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
