import math
import sqlite3
import tempfile
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import Store, evaluate
from rollyard.core.record import Failure, Result
from rollyard.stats.histogram import Histogram
from rollyard.store.index import Selection, tags_of
from rollyard.store.stored_episode import StoredEpisode
from tests.support import Dice

writes = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 2, 3, 2**63 - 2]),
        st.integers(0, 2),
        st.none() | st.sampled_from([-1.5, 0.0, 0.1, 2.0]),
        st.integers(0, 2),
        st.sets(st.sampled_from("ab")),
    ),
    max_size=25,
)


def played(seed, repeat, reward, turns, achievements):
    result = Result(run_id="r", seed=seed, repeat=repeat, total_reward=reward, turns=turns)
    if reward is None:
        return StoredEpisode(replace(result, failure=Failure("crash", "")), b"")
    return StoredEpisode(replace(result, status="terminated", achievements=[*achievements]), b"")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evaluate(Dice, "scripted", seeds=[0], store=tmp_path_factory.mktemp("one")).run


@settings(max_examples=40)
@given(writes, st.sampled_from(["seed", "return", "turns"]), st.booleans())
def test_counts_and_pages_agree_with_the_episodes_whatever_was_replaced(run, rows, order, down):
    with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
        store.update_run("r", lambda _: replace(run, id="r"))
        for batch in (rows[::2], rows[1::2]):
            store.add([played(*row) for row in batch])
        results, tally = [*store.results("r")], store.tally("r")
        scored = [each.total_reward for each in results if not each.failure]
        assert (tally.episodes, tally.failed) == (len(results), len(results) - len(scored))
        assert tally.mean_return == (pytest.approx(sum(scored) / len(scored)) if scored else None)
        assert store.tags("r").keys() == {tag for each in results for tag in tags_of(each)}
        for tag, count in store.tags("r").items():
            wanted, found = Selection(tag=tag, order=order, descending=down, most=3), []
            while page := store.select("r", wanted):
                found += page
                wanted = replace(wanted, after=wanted.place(page[-1]))
            bearing = [each for each in results if tag in tags_of(each)]
            assert (found, count) == (sorted(bearing, key=wanted.place, reverse=down), len(bearing))


@pytest.mark.parametrize("order", ["seed", "return", "turns"])
@pytest.mark.parametrize("descending", [False, True])
def test_a_page_neither_scans_nor_sorts(store, order, descending):
    store.create()
    query, *values = Selection(order=order, descending=descending, after=(1, 1, 0)).query("r")
    with sqlite3.connect(store.folder / "store.sqlite") as db:
        plan = [row[-1] for row in db.execute(f"EXPLAIN QUERY PLAN {query}", values)]
    assert not [step for step in plan if "SCAN" in step or "B-TREE" in step]
    assert ("<(?" if descending else ">(?") in plan[0]


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=20))
def test_each_return_is_counted_in_the_bin_whose_edges_hold_it(values):
    spread = Histogram.over(min(values), max(values))
    spread.add(values)
    bins = zip(spread.edges, spread.edges[1:], strict=False)
    assert len(spread.counts) <= 32
    assert all(map(math.isfinite, spread.edges))
    assert spread.counts == [sum(low <= value < high for value in values) for low, high in bins]
