import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import UsageError
from rollyard.core.seeds import Seeds


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("0-3", [0, 1, 2, 3]), ("1,5,9", [1, 5, 9]), (" 7 , 2 - 3,", [7, 2, 3]), ("0-9:4", [0, 4, 8])],
)
def test_seeds_are_read_in_order(text, seeds):
    assert list(Seeds.of(text)) == seeds


@pytest.mark.parametrize(
    ("seeds", "words"),
    [
        ("9-1", "Write it as 1-9"),
        ("a-b", "not a seed"),
        ("-1", "not a seed"),
        ("", "no seeds"),
        ("0-5,3", "seed 3 is given twice"),
        ("0-9000000000000000000", "at most"),
        (f"{2**63}", "must be from 0"),
        ([-1], "must be from 0"),
        ([1.5], "whole numbers"),
        (5, "whole numbers"),
    ],
)
def test_bad_seeds_are_refused(seeds, words):
    with pytest.raises(UsageError, match=words):
        Seeds.of(seeds)


@given(st.lists(st.integers(0, 40), min_size=1, unique=True))
def test_a_set_of_seeds_has_one_spelling_that_reads_back(seeds):
    spelled = str(Seeds.of(seeds))
    assert list(Seeds.of(spelled)) == sorted(seeds)
    assert spelled == str(Seeds.of(sorted(seeds))) == str(Seeds.of(spelled))


@given(st.text("0123456789-,: x", max_size=9))
def test_any_text_gives_distinct_seeds_or_a_clear_error(text):
    try:
        seeds = Seeds.of(text)
    except UsageError:
        return
    assert len(seeds) > 10_000 or len(set(seeds)) == len(seeds) > 0
