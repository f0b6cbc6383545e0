import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from rollyard.core.errors import UsageError
from rollyard.core.policy import ToolSchema
from rollyard.models.dialects.requests import request_fields, with_family_rules
from rollyard.models.endpoints import completions_url, endpoint_for
from rollyard.models.names import model_settings
from rollyard.models.providers import PREFIXES, PROVIDERS
from rollyard.models.settings import ModelSettings

KEY = "sk-proj-4f9Qx7Lm2Zr8Tb6Wc1Yd"
TOOL = ToolSchema("look", "Look.", {"type": "object", "properties": {}})


@pytest.fixture(autouse=True)
def no_providers(monkeypatch):
    for provider in PROVIDERS.values():
        monkeypatch.delenv(provider.key_variable, raising=False)
        monkeypatch.delenv(provider.url_variable, raising=False)


def endpoint(**given):
    """Only works out an address; nothing is sent."""
    return endpoint_for(ModelSettings(model="m", **given))


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("localhost:8000", "http://localhost:8000/v1/chat/completions"),
        ("[::1]", "http://[::1]/v1/chat/completions"),
        ("h.example", "https://h.example/v1/chat/completions"),
        ("http://h.example/", "http://h.example/v1/chat/completions"),
        ("http://h.example/v1/", "http://h.example/v1/chat/completions"),
        ("http://h.example/openai", "http://h.example/openai/v1/chat/completions"),
        *[
            (f"https://h.example{base}/", f"https://h.example{base}/chat/completions")
            for base in ("/v1beta/openai", "/api/paas/v4", "/v1/openai", "/openai/deployments/d")
        ],
        ("https://h.example/v2/id/openai", "https://h.example/v2/id/openai/v1/chat/completions"),
        ("https://h.example/v1/messages", "https://h.example/v1/chat/completions"),
        ("http://h.example/x/chat/completions", "http://h.example/x/chat/completions"),
        ("http://h.example/v1?cid=a%2Fb#top", "http://h.example/v1/chat/completions?cid=a%2Fb"),
    ],
)
def test_each_form_of_address_leads_to_chat_completions(address, url):
    assert completions_url(address) == url


@pytest.mark.parametrize(
    "address",
    [
        "",
        "ftp://h",
        "file:///x",
        "http://",
        "http://h:x",
        "http://h:99999",
        "a b",
        "http://[",
        "/v1",
    ],
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(UsageError, match="http or https"):
        endpoint(inference_url=address)


@settings(derandomize=True)
@given(st.text("htps:/@[]?#.a1v%\\ é", max_size=20))
def test_any_address_is_refused_or_settles(address):
    try:
        url = completions_url(address)
    except UsageError:
        return
    assert completions_url(url) == url


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        (None, True),
        ("https://api.openai.com", True),
        ("https://API.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.other.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://other.example/api.openai.com/v1", False),
        ("https://api.groq.com/openai/v1", False),
    ],
)
def test_a_providers_key_goes_only_to_its_exact_host(monkeypatch, url, sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert (KEY in str(endpoint(provider="openai", inference_url=url).headers)) == sent


def test_a_providers_key_goes_to_the_operators_address_and_not_beside_it(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    monkeypatch.setenv("GROQ_BASE_URL", "http://127.0.0.1:9/groq")
    assert endpoint(provider="groq").url == "http://127.0.0.1:9/groq/v1/chat/completions"
    assert KEY in str(endpoint(provider="groq").headers)
    assert KEY in str(endpoint(inference_url="127.0.0.1:9/groq/v1").headers)
    assert KEY not in str(endpoint(inference_url="127.0.0.1:9/other").headers)
    assert KEY not in str(endpoint(inference_url="127.0.0.1:10/groq").headers)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"provider": "groq"}, "GROQ_API_KEY is not set"),
        ({}, "--inference-url"),
        ({"inference_url": "h", "api_key": f"{KEY}\nx"}, "line break"),
        ({"inference_url": "h", "headers": {"X-Key": f"{KEY}\r\nHost: x"}}, "line break"),
        ({"inference_url": "h", "headers": {f"Bearer {KEY}": ""}}, "name is malformed"),
        ({"inference_url": "h", "headers": {"Content-Length": "1"}}, "leave it out"),
        ({"inference_url": f"http://u:{KEY}@h", "api_key": "k"}, "only one of"),
    ],
)
def test_bad_input_is_named_without_quoting_a_key(given, words):
    with pytest.raises(UsageError, match=words) as caught:
        endpoint(**given)
    assert KEY not in str(caught.value)


def test_a_proxy_is_used_for_other_hosts_but_never_for_loopback(monkeypatch):
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "near.example")
    assert endpoint(inference_url="far.example").proxy == "http://127.0.0.1:3128"
    assert endpoint(inference_url="near.example").proxy is None
    assert endpoint(inference_url="https://localhost").proxy is None


@pytest.mark.parametrize(
    "model", ["gpt-5", "gpt-5-mini", "gpt-5.1", "openai/gpt-5-nano", "gpt-6-sol", "gpt-6.1-sol"]
)
def test_gpt_5_and_later_get_their_rules(model):
    chosen = ModelSettings(model=model, temperature=0.2, top_p=0.9, max_tokens=100)
    fields = request_fields(chosen, [TOOL])
    del fields["tools"]
    assert fields == {
        "model": model,
        "max_completion_tokens": 16000,
        "parallel_tool_calls": False,
        "tool_choice": "required",
    }


def test_gpt_5_is_not_forced_to_call_where_a_plain_answer_counts():
    assert "tool_choice" not in request_fields(ModelSettings(model="gpt-5"), [TOOL], replies=True)


def test_family_rules_keep_a_higher_limit_and_leave_other_models_alone():
    for model in ("gpt-5", "o3-mini"):
        ruled = with_family_rules({"model": model, "max_tokens": 20000})
        assert ruled == {"model": model, "max_completion_tokens": 20000}
    for model in ("gpt-4o", "gpt-50", "not-gpt-5"):
        request = {"model": model, "max_tokens": 9, "temperature": 0}
        assert with_family_rules(request) == request


@pytest.mark.parametrize(
    "bad",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_p": 0},
        {"max_tokens": 0},
        {"history": -1},
        {"retries": -1},
        {"request_timeout": 0},
        {"extra_body": {"stream": True}},
        {"extra_body": {"x": {1, 2}}},
        {"api_kye": KEY},
    ],
)
def test_settings_out_of_range_are_refused(bad):
    with pytest.raises(ValidationError, match=next(iter(bad))) as caught:
        ModelSettings(model="m", **bad)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("models.settings", "aiohttp"), ("policies.language", "torch")],
)
def test_importing_loads_nothing_heavy(module, heavy):
    code = f"import sys, rollyard.{module}; sys.exit('{heavy}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_synth_key_goes_only_to_the_address_that_the_operator_set(monkeypatch):
    def sent_to(url):
        return endpoint_for(ModelSettings(model="m", inference_url=url)).headers.get(
            "authorization"
        )

    monkeypatch.setenv("SYNTH_API_KEY", "sk_live_Zq81Lm0XwPa7")
    monkeypatch.delenv("SYNTH_BASE_URL", raising=False)
    assert sent_to("http://127.0.0.1:7/api") is None
    monkeypatch.setenv("SYNTH_BASE_URL", "http://127.0.0.1:7/api")
    assert sent_to("http://127.0.0.1:7/api") == "Bearer sk_live_Zq81Lm0XwPa7"
    assert sent_to("http://127.0.0.1:8/api") is None


@pytest.mark.parametrize("name", [name for name in PREFIXES if name != "hf"])
def test_each_providers_key_goes_to_its_own_host_and_to_no_other(monkeypatch, name):
    for each in PROVIDERS.values():
        monkeypatch.setenv(each.key_variable, f"key-of-{each.name}-1234567")
    for found in (endpoint(provider=name), endpoint(inference_url=PROVIDERS[name].home)):
        for dialect in ("chat", "responses", "messages"):
            sent = str(found.speaking(dialect).headers)
            assert [each for each in PROVIDERS if f"key-of-{each}-" in sent] == [name]
    elsewhere = endpoint(provider=name, inference_url="https://other.example")
    assert "key-of" not in str(elsewhere.speaking("messages").headers)


def test_anthropics_key_goes_in_its_own_header(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    found = endpoint(provider="anthropic").speaking("messages")
    assert found.url == "https://api.anthropic.com/v1/messages"
    assert (found.headers["x-api-key"], "authorization" in found.headers) == (KEY, False)


@pytest.mark.parametrize(
    ("name", "url", "provider", "model"),
    [
        ("mistral:7b", "localhost:11434", None, "mistral:7b"),
        ("mistral:mistral-large-latest", None, "mistral", "mistral-large-latest"),
        ("ollama:mistral:7b", None, "ollama", "mistral:7b"),
        ("openai:m", "localhost:8000", "openai", "m"),
    ],
)
def test_beside_an_address_a_new_prefix_is_part_of_the_name(name, url, provider, model):
    found = model_settings(name, {"inference_url": url} if url else {})
    assert (found.provider, found.model) == (provider, model)
