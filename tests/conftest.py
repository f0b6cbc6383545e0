import gc
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from rollyard import Store
from tests.nowhere import NOWHERE

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

PROVIDERS = ("ANTHROPIC", "GROQ", "OPENAI", "SYNTH")
for name in [*os.environ]:
    if name.partition("_")[0] in (*PROVIDERS, "MODAL"):
        del os.environ[name]
os.environ |= {f"{provider}_BASE_URL": f"{NOWHERE}/v1" for provider in PROVIDERS}
os.environ |= {"MODAL_SERVER_URL": NOWHERE, "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}

# Tests start hundreds of processes. Each would compile its imports, and spin up threads for numpy.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(50_000)

# A shell starts a background job with Ctrl-C ignored, which the commands under test inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

SLOWEST = [
    *("test_evaluation", "test_check", "test_pages", "test_ray", "test_learning"),
    *("test_checkpoints", "test_forge", "test_language_real", "test_guards", "test_world"),
    *("test_finetune", "test_store", "test_docs", "test_files", "test_sessions", "test_same_game"),
    *("test_rollouts", "test_scripted", "test_replay", "test_evaluate", "test_runs"),
    *("test_supervisor", "test_wasted_turns", "test_verdicts", "test_roles"),
]
"""Files that go first, so that no worker is left to finish a long one alone."""


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """Each test has its own folder and store, and can reach no provider."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROLLYARD_STORE", raising=False)
    for provider in PROVIDERS:
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.setenv(f"{provider}_BASE_URL", f"{NOWHERE}/v1")


@pytest.fixture
def store():
    with Store() as default:
        yield default
