import json
import pickle
import random
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import Result, export
from rollyard.core.model import Exchange
from rollyard.exports.conversations import conversations
from rollyard.store import prefix_tree
from rollyard.store.trace import TraceWriter, has_branches, read_trace, recoded
from tests.model_server import ModelServer, says
from tests.serving import serving
from tests.store.test_trace import EXCHANGES
from tests.support import GUESS

RESULT = Result(run_id="r", seed=0)


def talk(name, calls):
    """One conversation's exchanges. Its messages are fresh objects, as a server's are."""
    rng, messages = random.Random(name), [{"role": "system", "content": "Be brief."}]
    for _ in range(calls):
        messages.append({"role": "user", "content": rng.randbytes(200).hex()})
        reply = says(rng.randbytes(100).hex())
        yield Exchange({"model": "m", "messages": json.loads(json.dumps(messages))}, reply, 0.1)
        messages.append(reply["choices"][0]["message"])


def written(exchanges, begun=b""):
    writer = TraceWriter(begun)
    for exchange in exchanges:
        writer.add_exchange(exchange)
    return writer.finish(), writer.pictures


def read(trace, pictures):
    return read_trace(RESULT, trace, pictures.__getitem__)


@pytest.mark.parametrize(("count", "calls"), [(2, 100), (50, 6)])
def test_interleaved_conversations_take_the_room_of_those_in_order_and_export_apart(count, calls):
    talks = [[*talk(name, calls)] for name in range(count)]
    in_order = written(each for one in talks for each in one)
    mixed = written(each for turn in zip(*talks, strict=True) for each in turn)
    assert len(zlib.decompress(mixed[0])) < 1.02 * len(zlib.decompress(in_order[0]))
    # A reply comes again in the next request, which 50 calls later is past zlib's window.
    assert len(mixed[0]) < (1.1 if count == 2 else 1.3) * len(in_order[0])
    episode = read(*mixed)
    assert [each.parent for each in episode.exchanges] == [None] * count + [
        *range(count * (calls - 1))
    ]
    assert [len(each["messages"]) for each in conversations(episode)] == [1 + 2 * calls] * count


def test_a_system_prompt_that_changes_with_each_call_is_all_that_is_stored_again():
    steady, edited = [*talk("a", 100)], [*talk("a", 100)]
    for turn, exchange in enumerate(edited):
        exchange.request["messages"][0]["content"] = f"It is turn {turn}."
    trace, pictures = written(edited)
    assert len(trace) < 1.2 * len(written(steady)[0])
    assert has_branches(trace)
    assert [each.request for each in read(trace, pictures).exchanges] == [
        each.request for each in edited
    ]


def test_a_branch_and_a_retry_name_their_parents():
    first, second, third = talk("a", 3)
    other = [*second.request["messages"][:-1], {"role": "user", "content": "Or else?"}]
    branch, failed = replace(second, request={"messages": other}), replace(third, error="Down.")
    episode = read(*written([first, second, failed, third, branch]))
    assert [each.parent for each in episode.exchanges] == [None, 0, 1, 1, 0]
    assert [len(each["messages"]) for each in conversations(episode)] == [7, 5]


def test_a_trace_that_is_taken_up_again_goes_on_with_its_tree():
    a, b = [*talk("a", 3)], [*talk("b", 3)]
    begun, _ = written([a[0], b[0], a[1], b[1]])
    assert written([a[2], b[2]], begun) == written([a[0], b[0], a[1], b[1], a[2], b[2]])


@given(st.lists(EXCHANGES, max_size=8))
def test_format_1_holds_the_same_exchanges_with_no_branches(exchanges):
    trace, pictures = written(exchanges)
    linear = recoded(RESULT, trace, linear=True)
    assert not has_branches(linear)
    assert read(linear, pictures).exchanges == exchanges
    assert read(recoded(RESULT, linear), pictures).exchanges == exchanges


@given(st.lists(EXCHANGES, max_size=8), st.randoms())
def test_exchanges_that_are_built_on_use_are_the_same_in_any_order(exchanges, rng):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefix_tree, "_EAGER_ITEMS", 3)
        patch.setattr(prefix_tree, "_KEPT_CALLS", 1)
        pairs = [*zip(read(*written(exchanges)).exchanges, exchanges, strict=True)]
        for lazy, plain in rng.sample(pairs, len(pairs)):
            assert plain == lazy == replace(lazy) == pickle.loads(pickle.dumps(lazy))


def test_an_outside_agents_two_conversations_export_as_two(tmp_path):
    with ModelServer(says("Yes.")) as model, serving(tmp_path, GUESS) as server:
        opened = server.post("/env/guess/initialize", policy={"inference_url": model.url})
        talks = [[{"role": "user", "content": name}] for name in ("Plan.", "Check.")]
        for messages in talks * 5:
            body = {"model": "m", "messages": messages}
            reply = server.http.post(f"{opened['chat_url']}/chat/completions", json=body).json()
            messages += [reply["choices"][0]["message"], {"role": "user", "content": "More."}]
        episode_id = server.post("/env/guess/terminate", env_id=opened["env_id"])["episode_id"]
    export(episode_id, "sft", "out.jsonl", store=server.store)
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [each["messages"] for each in lines] == [each[:-1] for each in talks]
