import pytest

from tests.model_server import ModelServer, says
from tests.serving import serving
from tests.support import GUESS, QUIZ

PROVIDER_KEY = "sk-Pv93Xw1LmQa8Tz44Hd"


@pytest.fixture(scope="session")
def _provider():
    with ModelServer(says("Hello."), key=PROVIDER_KEY) as model:
        yield model


@pytest.fixture
def provider(_provider):
    """What stands in for OpenAI and Groq."""
    _provider.answers, _provider.key = [says("Hello.")], PROVIDER_KEY
    _provider.requests.clear()
    _provider.headers.clear()
    return _provider


@pytest.fixture(scope="session")
def server(tmp_path_factory, _provider):
    envs = ("crafter", GUESS, QUIZ, *(f"tests.support:{each}" for each in ("ThreadDice", "Faulty")))
    with serving(
        tmp_path_factory.mktemp("served"),
        *envs,
        OPENAI_BASE_URL=_provider.url,
        OPENAI_API_KEY=PROVIDER_KEY,
        ENVIRONMENT_API_KEY_ALIASES="ry_Al11asOne000, ry_Al11asTwo000",
    ) as running:
        yield running
