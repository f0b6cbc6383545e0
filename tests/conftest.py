import os

import pytest
from hypothesis import HealthCheck, settings

from rollyard import Store

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

NOWHERE = "http://127.0.0.1:9/v1"
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """Each test has its own folder and store, and can reach no provider."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROLLYARD_STORE", raising=False)
    for provider in ("OPENAI", "GROQ"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.setenv(f"{provider}_BASE_URL", NOWHERE)


@pytest.fixture
def store():
    with Store() as default:
        yield default
