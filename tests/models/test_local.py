"""The local model's machinery, on a tiny model with random weights."""

import asyncio
import threading

import pytest

from rollyard.core.errors import ContextOverflow, Fault, UsageError
from rollyard.core.policy import Decision, EnvPrompt, Seat, ToolSchema
from rollyard.core.step import Call, Step
from rollyard.models.local import model
from rollyard.models.local.model import LocalModel
from rollyard.models.settings import ModelSettings
from rollyard.policies.conversation import Conversation
from rollyard.policies.language import LanguagePolicy
from tests.models.real_model import Later, one_thread  # noqa: F401

torch, transformers, tokenizers = map(Later, ("torch", "transformers", "tokenizers"))
generation, batch = (Later(f"rollyard.models.local.{name}") for name in ("generation", "batch"))
pytestmark = pytest.mark.usefixtures("one_thread")

PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
WITH_TOOLS = (
    "{% for t in tools or [] %}tool {{ t.function.name }}\n{% endfor %}"
    "{% for m in messages %}{{ m.role + ': ' + m.content }}"
    "{% for c in m.tool_calls or [] %}calls with {{ c.function.arguments.number }}{% endfor %}\n"
    "{% endfor %}"
)
READABLE = WITH_TOOLS.replace(
    "calls with {{ c.function.arguments.number }}", "{{ c.function | tojson }}"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}" + PLAIN
SETTINGS = {
    "mistral": {"sliding_window": 16},
    "qwen3": {"head_dim": 8, "num_key_value_heads": 1},
    "gemma3_text": {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
BRIEFING = EnvPrompt("Find it.", (ToolSchema("guess", "Try.", {"properties": {}}),), False, 5)


def tiny_model(folder, template=PLAIN, kind="llama"):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytewise = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<end>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=257,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=400,
        **{"num_key_value_heads": 2} | SETTINGS.get(kind, {}),
        initializer_range=0.3,
        bos_token_id=256,
        eos_token_id=256,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch."""
    sizes = []
    real = generation.Generator.generate

    def generate(self, rows, wanted):
        sizes.append(len(rows))
        return real(self, rows, wanted)

    monkeypatch.setattr(generation.Generator, "generate", generate)
    monkeypatch.setattr(model, "_BATCH_WAIT_SECONDS", 0.1)
    return sizes


def request(text="Hello.", **fields):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 12, "seed": 0, **fields}


def ask(folder, *groups):
    """The responses or errors, in order. The requests of a group are made at once."""
    model = LocalModel(ModelSettings(model=folder, provider="hf"))

    async def run():
        await model.open()
        answers = []
        for group in groups:
            answers += await asyncio.gather(*map(model.complete, group), return_exceptions=True)
        await model.close()
        return [getattr(each, "response", each) for each in answers]

    return asyncio.run(run())


def tokens(response):
    return response["choices"][0]["token_ids"]


def prompt(folder, response):
    return transformers.AutoTokenizer.from_pretrained(folder).decode(response["prompt_token_ids"])


MIXED = [request("Hello. " * (1 + 4 * n), seed=n, max_tokens=20 - 3 * n) for n in range(5)]


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mistral"])
def test_the_batch_does_not_change_a_reply(tmp_path, monkeypatch, batches, kind):
    monkeypatch.setitem(batch.PREFILL_TOKENS, "cpu", 100)
    answers = ask(tiny_model(tmp_path, kind=kind), MIXED, *[[each] for each in MIXED])
    assert batches == [5, 1, 1, 1, 1, 1]
    assert answers[:5] == answers[5:]


def test_tokens_and_logprobs_agree_with_transformers_itself(tiny):
    _, response = ask(tiny, [MIXED[3], request(temperature=0, logprobs=True)])
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    given = torch.tensor([response["prompt_token_ids"]])
    whole = model.generate(given, do_sample=False, max_new_tokens=12)
    assert tokens(response) == whole[0, given.shape[1] :].tolist()
    expected = model(whole).logits[0, given.shape[1] - 1 : -1].log_softmax(-1).max(-1).values
    logprobs = [each["logprob"] for each in response["choices"][0]["logprobs"]["content"]]
    assert logprobs == pytest.approx(expected.tolist(), abs=1e-3)
    assert response["usage"]["total_tokens"] == whole.shape[1]


@pytest.mark.parametrize(
    ("setting", "shares"),
    [
        ({}, [0.6, 0.3, 0.1]),
        ({"temperature": 0.5}, [36 / 46, 9 / 46, 1 / 46]),
        ({"top_p": 0.7}, [2 / 3, 1 / 3, 0]),
        ({"top_k": 1}, [1, 0, 0]),
        ({"min_p": 0.4}, [2 / 3, 1 / 3, 0]),
    ],
)
def test_draws_follow_the_distribution(setting, shares):
    neutral = {"temperature": 1, "top_p": 1, "top_k": 0, "wants_logprobs": False, "seed": 0}
    row = generation.Row([0], 1, **neutral | setting)
    draws = torch.Generator().manual_seed(0)
    for _ in range(3000):
        row.sample(torch.tensor([0.6, 0.3, 0.1]).log(), draws)
    assert [row.tokens.count(n) / 3000 for n in range(3)] == pytest.approx(shares, abs=0.03)


def test_another_seed_gives_another_reply(tiny):
    first, again, other = ask(tiny, [request(), request(), request(seed=1)])
    assert tokens(first) == tokens(again) != tokens(other)


def test_a_batch_is_bounded_by_tokens(tiny, monkeypatch, batches):
    monkeypatch.setitem(generation.BATCH_TOKENS, "cpu", 80)
    ask(tiny, [request()] * 5)
    assert batches == [2, 2, 1]


def test_a_batch_that_exhausts_memory_is_split_and_gives_the_same_replies(
    tiny, monkeypatch, batches
):
    expected = ask(tiny, MIXED)
    real = generation.Generator._forward
    most = 2

    def forward(self, tokens, mask, cache):
        if len(tokens) > most and cache is not None:
            raise torch.OutOfMemoryError
        return real(self, tokens, mask, cache)

    monkeypatch.setattr(generation.Generator, "_forward", forward)
    assert ask(tiny, MIXED) == expected
    most = 0
    assert ask(tiny, [request()])[0].cause == "out_of_memory"


def test_an_overflow_ends_only_its_own_request(tiny):
    over, nearly, fine = ask(tiny, [request("x" * 400), request("x" * 380), request()])
    assert isinstance(over, ContextOverflow)
    assert nearly["usage"]["total_tokens"] == 400
    assert nearly["choices"][0]["finish_reason"] == "length"
    assert len(tokens(fine)) == 12


def test_a_cancelled_request_stops_before_the_next_layer(tiny, monkeypatch):
    began, cancelled, passes = threading.Event(), threading.Event(), []
    real = generation.Generator._forward

    def forward(self, *arguments):
        if arguments[-1] is None:  # The model is being probed.
            return real(self, *arguments)
        began.set()
        cancelled.wait()
        passes.append(real(self, *arguments))
        return passes[-1]

    monkeypatch.setattr(generation.Generator, "_forward", forward)
    model = LocalModel(ModelSettings(model=tiny, provider="hf"))

    async def run():
        task = asyncio.create_task(model.complete(request(max_tokens=300)))
        await asyncio.to_thread(began.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        await model.complete(request(max_tokens=1))
        await model.close()

    asyncio.run(run())
    assert len(passes) == 1
    assert "rollyard-model" not in [each.name for each in threading.enumerate()]


@pytest.mark.parametrize(
    ("template", "native"), [(PLAIN, False), (WITH_TOOLS, False), (READABLE, True)]
)
def test_tools_go_in_the_prompt_unless_the_template_writes_readable_calls(
    tmp_path, template, native
):
    folder = tiny_model(tmp_path, template)
    policy = LanguagePolicy(ModelSettings(model=folder, provider="hf", max_tokens=2))
    exchanges = []

    async def run():
        await policy.open()
        await policy.start(Seat(BRIEFING, 0, exchanges.append, None)).act([Step("Go.")])
        await policy.close()

    asyncio.run(run())
    text = prompt(folder, exchanges[0].response)
    assert ("tool guess" in text, "- guess()" in text) == (native, not native)


def test_a_template_gets_arguments_as_an_object(tmp_path):
    conversation = Conversation(BRIEFING, native=True, pictures=False)
    conversation.add_observations([Step("Go.")])
    conversation.add_reply(Decision([Call("guess", {"number": 5})]))
    conversation.add_observations([Step("Lower.")])
    folder = tiny_model(tmp_path, WITH_TOOLS)
    [response] = ask(folder, [request(messages=conversation.messages())])
    assert "calls with 5" in prompt(folder, response)


def test_instructions_join_the_first_message_if_the_template_has_no_system_role(tmp_path):
    folder = tiny_model(tmp_path, NO_SYSTEM)
    system = {"role": "system", "content": "Rules."}
    joined, refused = ask(
        folder, [request(messages=[system, *request()["messages"]]), request(messages=[system])]
    )
    assert prompt(folder, joined).startswith("user: Rules.\n\nHello.")
    assert (type(refused), refused.cause) == (Fault, "template_error")


def test_what_cannot_be_run_is_a_usage_error(tmp_path, tiny):
    (tmp_path / "empty").mkdir()
    damaged = tiny_model(tmp_path / "damaged")
    (tmp_path / "damaged" / "model.safetensors").write_bytes(b"junk")
    for given, words in [
        ({"model": str(tmp_path / "absent")}, "no model folder"),
        ({"model": str(tmp_path / "empty")}, "could not load"),
        ({"model": "not a model's name"}, "could not load"),
        ({"model": damaged}, "could not load"),
        ({"model": tiny_model(tmp_path / "base", None)}, "no chat template"),
        ({"model": tiny, "tool_style": "native"}, "--tool-style prompt"),
        ({"model": tiny, "pictures": "on"}, "only text"),
        ({"model": tiny, "inference_url": "localhost"}, "takes no address"),
        ({"model": tiny, "extra_body": {"top_k": "many"}}, "top_k"),
    ]:
        with pytest.raises(UsageError, match=words):
            asyncio.run(LanguagePolicy(ModelSettings(provider="hf", **given)).open())


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(model, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="'llm' extra"):
        LanguagePolicy(ModelSettings(model="m", provider="hf"))
