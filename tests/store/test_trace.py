import copy
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import Decision, Observation, Result, Step, evaluate, tool
from rollyard.core.model import Exchange
from rollyard.store.trace import TraceWriter, read_trace
from tests.model_server import ModelServer, calls
from tests.support import Dice

URLS = st.sampled_from(["data:image/png;base64,AA", "sha256:00", "http://127.0.0.1/a.png"])
PICTURES = st.lists(URLS.map(lambda url: {"type": "image_url", "image_url": {"url": url}}))
MESSAGES = st.fixed_dictionaries({"content": st.sampled_from(["a", "b\n\u2028", None]) | PICTURES})
EXCHANGES = st.builds(
    Exchange,
    request=st.fixed_dictionaries(
        {"messages": st.lists(MESSAGES, max_size=6)}, optional={"seed": st.none() | st.integers()}
    ),
    response=st.fixed_dictionaries(
        {}, optional={"prompt_token_ids": st.none() | st.lists(st.integers(0, 2))}
    ),
    latency=st.just(0.25),
    agent=st.sampled_from(["policy", "judge"]),
)


@given(st.lists(EXCHANGES, max_size=6))
def test_any_exchanges_are_read_back_exactly(exchanges):
    writer, before = TraceWriter(), copy.deepcopy(exchanges)
    for exchange in exchanges:
        writer.add_exchange(exchange)
    writer.add(Decision())
    episode = read_trace(Result(run_id="r", seed=0), writer.finish(), writer.pictures.__getitem__)
    assert episode.turns[0].exchanges == exchanges == before


@pytest.mark.parametrize("window", [None, 20])
def test_size_grows_in_line_with_turns(window):
    def size(turns):
        rng, writer, history, ids = random.Random(0), TraceWriter(), [], []
        for _ in range(turns):
            history = [*history, {"content": rng.randbytes(100).hex()}]
            ids = ids + rng.choices(range(50_000), k=20)
            kept = history[:1] + history[1:][-(window or turns) :]
            writer.add_exchange(Exchange({"messages": kept}, {"prompt_token_ids": ids}, 0.1))
        return len(writer.finish())

    assert size(1000) < 11 * size(100)


class Gallery(Dice):
    @tool
    def roll(self):
        picture = np.full((8, 8, 3), self.rng.randrange(2), np.uint8)
        return Step(Observation("Look.", pictures=[picture]))


@pytest.mark.parametrize("history", [None, 2])
def test_requests_are_stored_as_the_server_got_them_and_each_picture_once(store, history):
    with ModelServer(calls(("roll", {}))) as server:
        policy = server.policy(history=history)
        evaluate(Gallery, policy, seeds="0-1", max_turns=12, parallel=1, run_id="r")
    turns = store.episode("r/0").turns + store.episode("r/1").turns
    assert [turn.exchanges[0].request for turn in turns] == server.requests
    assert turns[0].exchanges[0].response == calls(("roll", {}))
    with closing(sqlite3.connect(store.folder / "store.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM pictures").fetchone() == (2,)
