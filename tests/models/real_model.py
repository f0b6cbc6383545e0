"""A small real model, and real servers for it that we did not write."""

import json
import os
import shutil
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


def transformers_serve(log):
    """Serve the model under the name `smol_folder()`, and yield the address."""
    command = [Path(sys.executable).with_name("transformers"), "serve", smol_folder()]
    return _serving([*command, "--device", "cpu", "--dtype", "float32"], log)


def llama_server(folder):
    """Serve the model with llama.cpp, and yield the address. Skips the test if that is absent."""
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama.cpp's llama-server is not installed")
    write_gguf(Path(smol_folder()), file := folder / "smol.gguf")
    flags = ["--jinja", "--offline", "--no-webui", "--threads", "1", "--ctx-size", "2048"]
    return _serving([program, "--model", file, *flags], folder / "log")


def write_gguf(source, file):
    """Write a model of the Llama architecture in llama.cpp's format."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(file, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(ids, key=ids.get))
    out.add_token_types([kinds[number in special] for number in range(len(ids))])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(out)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(source / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves.
            weights = weights.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        weights = weights.half() if weights.ndim > 1 else weights.float()
        out.add_tensor(names.get_name(name, [".weight"]), weights.numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


@contextmanager
def _serving(command, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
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
