import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard.util.redaction import redact

KEY = "sk-proj-4f9Qx7Lm2Zr8Tb6Wc1Yd"


@pytest.mark.parametrize(
    "quoted",
    [KEY, KEY[:14], KEY[-9:], "sk-proj-****c1Yd", "sk-...c1Yd", "sk-pr…", "****c1Yd"],
)
def test_a_key_is_hidden_whole_in_part_or_masked(quoted):
    assert (
        redact(f"Wrong key: '{quoted}'. Try again.", [KEY]) == "Wrong key: '[hidden]'. Try again."
    )


def test_keys_in_the_environment_are_hidden_unasked(monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY_ALIASES", f"first-0123456789, {KEY}")
    assert redact(f"first-0123456789 and {KEY}") == "[hidden] and [hidden]"


def test_a_short_key_is_hidden_only_as_a_whole_word():
    assert redact("The key k is not known.", ["k"]) == "The key [hidden] is not known."


@pytest.mark.parametrize(
    "text", ["Wait... see https://host.example/v1 for 2*3 **more**.", "The password is wrong."]
)
def test_ordinary_words_are_kept(text):
    assert redact(text, [KEY, "wrong-password"]) == text


@settings(derandomize=True, deadline=None)
@given(st.text(), st.integers(0, len(KEY) - 8), st.integers(8, len(KEY)), st.text())
def test_no_telling_part_of_a_key_survives(before, start, length, after):
    part = KEY[start : start + length]
    assert part[:8] not in redact(before + part + after, [KEY])


@pytest.mark.parametrize("piece", [".", "a.", "*", "…", "a"])
def test_a_long_run_of_one_piece_is_scrubbed_without_stalling(piece):
    text = "a" + piece * 200_000
    assert redact(text, [KEY]) == text
