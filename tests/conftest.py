import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rollyard import Store
from rollyard.models import providers
from tests.nowhere import NOWHERE

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

PROVIDERS = [name.upper() for name in providers.PROVIDERS]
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

SLOW = [
    *("envs/terrarium/test_evaluation", "audit/test_check", "viewer/test_pages", "runs/test_ray"),
    *("viewer/test_daily", "cli/test_daily", "store/test_managing"),
    *(
        "rollout/test_programs",
        "train/",
        "util/test_supervisor",
        "envs/terrarium/test_world",
        "envs/forge/test_files",
    ),
    *("envs/forge/test_forge", "policies/test_language_real", "serve/test_guards"),
    *("store/test_store", "test_docs", "rollout/test_wasted_turns", "serve/test_sessions"),
    *("envs/crafter/test_same_game", "serve/test_rollouts", "envs/crafter/test_scripted"),
    *("rollout/test_replay", "runs/", "envs/emerald/test_runs", "cloud/", "rollout/test_roles"),
    *("envs/forge/test_unplayed_steps", "envs/forge/test_verdicts", "serve/test_trouble"),
    *("batch/test_compiler", "envs/crafter/test_views", "envs/terrarium/test_views"),
    *("envs/crafter/test_tools", "envs/crafter/test_noise", "envs/crafter/test_picture"),
    *("envs/email/test_email", "models/test_local", "serve/test_mcp", "released/test_wire"),
    *("rollout/test_workspaces", "envs/harbor/", "audit/test_verifiers", "sandbox/test_workspace"),
    *("rollout/test_multi_agent", "envs/adapters/"),
    *("serve/test_real_clients", "store/test_migrations", "models/test_dialects"),
]
"""How the paths of slow tests begin, the slowest first. `--quick` leaves them out.

Otherwise they go first, so that no worker is left to finish a long one alone.
"""


def rank(path):
    name = path.as_posix().removeprefix(f"{Path(__file__).parent.as_posix()}/")
    return next((at for at, start in enumerate(SLOW) if name.startswith(start)), len(SLOW))


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and rank(collection_path) < len(SLOW)) or None


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: rank(item.path))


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
