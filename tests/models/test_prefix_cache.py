"""The keys and values that a local model keeps between turns, and shares among requests."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import Store, evaluate, language_model
from rollyard.util import machine
from tests.models.real_model import Later, one_thread, smol_folder  # noqa: F401
from tests.models.test_local import tiny_model
from tests.support import ROOT

torch = Later("torch")
LOCAL = "rollyard.models.local"
batch, generation, loading, prefix_cache = (
    Later(f"{LOCAL}.{name}") for name in ("batch", "generation", "loading", "prefix_cache")
)
pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def weights_of(tmp_path_factory):
    @cache
    def load(kind):
        folder = tiny_model(tmp_path_factory.mktemp(kind), kind=kind)
        return loading.LoadedModel.load(folder, dtype=torch.float32)

    return load


@pytest.fixture
def passes(monkeypatch):
    """The rows and the columns of each pass through the model, after the one that probes it."""
    shapes, real = [], generation.Generator._forward

    def forward(self, tokens, mask, cache):
        shapes.extend([tuple(tokens.shape)] * (cache is not None))
        return real(self, tokens, mask, cache)

    monkeypatch.setattr(generation.Generator, "_forward", forward)
    for device in ("cpu", "cuda"):
        monkeypatch.setitem(batch.PASS_TOKENS, device, 2)
    return shapes


def row(prompt, length=1, temperature=0, seed=0):
    return generation.Row([*prompt], length, temperature, 1, 0, True, seed)


def answered(generator, rows):
    assert {*generator.generate(generator.batch(rows), lambda _: True)} == {*rows}
    return rows


def read(passes):
    return sum(rows * columns for rows, columns in passes)


ASKED = st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 12), st.integers(1, 6))
"""An earlier conversation, the tokens to cut from it and to add, and the reply's length."""


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mistral", "qwen3", "gemma3_text", "lfm2"])
@settings(max_examples=12)
@given(
    st.lists(st.lists(ASKED, min_size=1, max_size=6), min_size=2, max_size=4), st.integers(0, 60)
)
def test_each_token_has_the_logprob_of_one_plain_pass(weights_of, kind, turns, spare):
    weights, earlier = weights_of(kind), [[1] * 20, [2, 3]]
    generator = generation.Generator(weights)
    assert generator.reuses_prefixes == (kind != "lfm2")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(batch.PASS_TOKENS, weights.model.device.type, spare)
        patch.setattr(f"{LOCAL}.batch_cache._SPARE_COLUMNS", 2)
        for asked in turns:
            rows = []
            for seed, (which, cut, added, length) in enumerate(asked):
                past = earlier[-1 - which % len(earlier)]
                prompt = [*past[: max(1, len(past) - cut)], *range(5, 5 + added)]
                rows += [row(prompt, length, 0.3, 2 * seed + twin) for twin in (0, 1)]
            for each in answered(generator, rows):
                earlier.append(whole := each.prompt + each.tokens)
                tokens = torch.tensor([whole], device=weights.model.device)
                logprobs = weights.model(tokens).logits[0, :-1].log_softmax(-1)
                expected = logprobs.gather(1, tokens[0, 1:, None])[-len(each.tokens) :, 0]
                assert each.logprobs == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_later_turn_reads_only_what_is_new(weights_of, passes):
    generator = generation.Generator(weights_of("llama"))
    first = answered(generator, [row([n] * 40, 3) for n in range(4)])
    passes.clear()
    answered(generator, [row([*each.prompt, *each.tokens, *[7] * 5]) for each in first])
    assert passes == [(4, 6)]


def test_a_group_reads_its_prefix_once_and_its_replies_once_while_they_agree(weights_of, passes):
    rows = [row([1] * 50 + [group] * 10, 4) for group in (2, 3) for _ in range(8)]
    answered(generation.Generator(weights_of("llama")), rows)
    assert passes == [(1, 50), (2, 10), *[(2, 1)] * 3]


def test_a_finished_row_leaves_the_batch(weights_of, passes):
    answered(generation.Generator(weights_of("llama")), [row([n], n) for n in (1, 4, 2)])
    assert passes == [(3, 1), (2, 1), (1, 1), (1, 1)]


def test_the_cache_keeps_to_its_share_of_memory(weights_of, monkeypatch):
    free = 100 * 2 * 2 * 32 * 4 / generation.MEMORY_SHARE
    monkeypatch.setattr(f"{LOCAL}.generation.free_memory", lambda: free)
    monkeypatch.setattr(f"{LOCAL}.generation._free_on_gpu", lambda: free)
    generator = generation.Generator(weights_of("llama"))
    for n in range(9):
        answered(generator, [row([n] * 30)])
    assert generator._prefixes.size == 90
    assert len(generator.batch([row([n] * 30) for n in range(9)])) == 3


def test_an_episode_has_one_entry_and_the_least_recently_used_go_first():
    prefixes = prefix_cache.PrefixCache(max_tokens=100, max_entries=2)

    def add(prompt, reply):
        prefixes.add(np.array(prompt + reply), len(prompt), [torch.zeros(1)])

    add([1, 2], [3])
    add([1, 2], [4])
    add([1, 2, 3, 5], [6])
    assert prefixes.size == 3 + 5
    assert prefixes.find(np.array([1, 2, 4, 4]))[0] == 3
    add([9], [9])
    assert [prefixes.find(np.array(each))[0] for each in ([1, 2, 3], [1, 2, 4], [9])] == [2, 3, 1]


def test_a_real_model_says_the_same_with_and_without_the_cache(monkeypatch, passes):
    def replies():
        policy = language_model(f"hf:{smol_folder()}", temperature=0, max_tokens=5)
        report = evaluate(str(ROOT / "benchmarks" / "sums.py"), policy, seeds="0-2", max_turns=3)
        episodes = [Store().episode(each.id) for each in report.results()]
        return [turn.decision.reply for each in episodes for turn in each.turns]

    load = loading.LoadedModel.load
    monkeypatch.setattr(loading.LoadedModel, "load", lambda name: load(name, dtype=torch.float32))
    cached, tokens = replies(), read(passes)
    assert len(cached) == 9
    assert tokens < 350
    monkeypatch.setattr(f"{LOCAL}.generation.states_in", lambda *_: None)
    assert replies() == cached


def test_a_containers_free_memory_is_its_limit_less_what_it_uses(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 600\nfile 300\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert machine.free_memory() == 400
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.free_memory() > 1000
