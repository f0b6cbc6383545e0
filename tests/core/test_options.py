from pathlib import Path
from typing import Literal

import pytest

from rollyard import UsageError, evaluate, make
from tests.support import Dice


class Configured(Dice):
    def __init__(
        self,
        size: int = 1,
        hard: bool = False,
        label: str = "",
        sizes: list[int] | None = None,
        words: tuple[str, ...] = (),
        mode: Literal["a", "b"] = "a",
        limit: int | None = 5,
        file: Path | None = None,
        rate=0.5,
        anything=None,
        judge_api_key: str = "",
    ):
        super().__init__()
        self.given = locals()


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("size", "7", 7),
        ("hard", "True", True),
        ("hard", "no", False),
        ("label", "007", "007"),
        ("label", "a,b", "a,b"),
        ("sizes", "[1, 2]", [1, 2]),
        ("sizes", "1,2", [1, 2]),
        ("sizes", "3", [3]),
        ("words", "up, down", ("up", "down")),
        ("limit", "none", None),
        ("file", "a.txt", Path("a.txt")),
        ("rate", "2", 2.0),
        ("anything", "3", 3),
        ("anything", "three", "three"),
    ],
)
def test_typed_text_becomes_the_options_type(key, text, value):
    given = make(Configured, **{key: text}).given[key]
    assert (given, type(given)) == (value, type(value))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sise": 1}, "no option 'sise'. Did you mean 'size'?"),
        ({"size": "big"}, "size: input should be a valid integer"),
        ({"mode": "c"}, "mode: input should be 'a' or 'b'"),
        ({"rate": "inf"}, "finite"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(UsageError) as caught:
        make(Configured, **options)
    assert words in str(caught.value)


def test_an_option_that_is_a_key_is_not_stored(store):
    report = evaluate(Configured, "random", seeds=[0], options={"judge_api_key": "sk-Zq81Lm0Xw"})
    assert report.run.settings.options["judge_api_key"] == "[hidden]"
    assert not any(b"Zq81Lm0Xw" in file.read_bytes() for file in store.folder.iterdir())


def test_an_episode_cannot_change_the_options_of_the_next():
    class Eater(Dice):
        def __init__(self, queue: list[int]):
            super().__init__(rolls=queue.pop())

    report = evaluate(Eater, "random", seeds="0-2", options={"queue": [1, 2]})
    assert [result.turns for result in report.results()] == [2, 2, 2]


def test_a_key_deep_in_an_option_or_quoted_by_an_error_is_not_stored(store):
    class Leaky(Configured):
        def reset(self, seed):
            raise PermissionError(self.given["anything"])

    nested = {"judge": {"token": "hf_Wq81Lm0XwPa7", "eos_token": "</s>"}}
    report = evaluate(Leaky, "random", seeds=[0], options={"anything": nested})
    assert report.run.settings.options["anything"]["judge"] == {
        "token": "[hidden]",
        "eos_token": "</s>",
    }
    assert "Wq81" not in str(store.episode(f"{report.run.id}/0"))
