"""The code judge against answers that models wrote and labelled by their meaning."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollyard
from rollyard import Call
from rollyard.envs.email.env import LONGEST_ANSWER
from rollyard.envs.email.judging.by_code import verdict
from rollyard.envs.email.synthetic.mailbox import known_about, mailbox
from tests.support import Moves

HERE = Path(__file__).parent
LABELS = {1: "right", 0: "abstained", -1: "wrong"}


def answers(name):
    lines = (HERE / name).read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines if line.strip()]


def as_played(rows):
    """The verdict that an episode gives each answer."""
    env = rollyard.make("email")
    seeds = {task.id: seed for seed, task in enumerate(env.tasks)}
    for row in rows:
        asked = env.tasks.pick(seeds[row["id"]])
        assert (asked.question, asked.answer) == (row["question"], row["answer"])
        env.reset(seeds[row["id"]])
        with pytest.raises(StopIteration) as ended:
            next(env.answer_question(row["given"]))
        yield LABELS[ended.value.value.reward]


def assert_agreement(rows, verdicts, share):
    missed = [
        f"{row['label']}, judged {got}: [{row['answer']}] {row['given']!r}"
        for row, got in zip(rows, verdicts, strict=True)
        if got != row["label"]
    ]
    assert len(missed) <= (1 - share) * len(rows), "\n".join(missed)


@pytest.mark.parametrize("name", ["answers.jsonl", "answers_heldout.jsonl"])
def test_the_judge_agrees_with_the_labels_of_naturally_worded_answers(name):
    rows = answers(name)
    kinds = Counter(row["kind"] for row in rows)
    assert min(kinds[each] for each in ("right", "wrong", "hedged", "qualified", "abstaining")) > 4
    assert_agreement(rows, as_played(rows), 0.98)


def test_the_judge_mostly_agrees_where_no_rivals_are_known():
    rows = answers("answers.jsonl")
    verdicts = [verdict(row["question"], row["answer"], row["given"]) for row in rows]
    assert_agreement(rows, verdicts, 0.9)
    unearned = [
        row for row, got in zip(rows, verdicts, strict=True) if got == "right" != row["label"]
    ]
    assert len(unearned) <= 0.01 * len(rows), unearned


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("Chicago", ["Chicago, Illinois", "I believe it is Chicago"], ["Chicago, Denver"]),
        ("Brava Foods", ["The email thread indicates Brava Foods"], ["not Brava Foods", "Brava"]),
        ("$813,000", ["$813k, up from $700k (Ana, May 3)"], ["Half of $813,000", "$813,000 + $5"]),
        ("November 18, 2025", ["It moved from May 2 to Nov 18"], ["the day after November 18"]),
        (
            "Friday at 3pm",
            ["I think it's 3 PM on Friday"],
            ["3pm", "Friday", "after Friday at 3pm"],
        ),
        ("friday at 3pm", ["Fri 15:00"], ["3pm", "Saturday at 3pm"]),
        ("March 4 at 3pm", ["3pm on 4 March"], ["3pm", "March 4"]),
        ("Ana Ruiz and Bo Chen", ["Bo Chen and Ana Ruiz"], ["Ana Ruiz"]),
    ],
)
def test_an_answer_to_a_users_question_may_be_qualified_but_not_derived_or_partial(
    reference, right, wrong
):
    doubts = ["The emails don't specify", "It isn't mentioned anywhere.", "That was never decided."]
    expected = dict.fromkeys(right, "right") | dict.fromkeys(wrong, "wrong")
    expected |= dict.fromkeys(doubts, "abstained")
    assert {each: verdict("What was settled?", reference, each) for each in expected} == expected


def test_a_denial_that_answers_the_question_is_no_abstention():
    asked = "Was the deal confirmed?"
    for answer in ("No, it was not confirmed.", "No. He did not provide the papers."):
        assert [verdict(asked, each, answer) for each in ("No", "Yes")] == ["right", "wrong"]
    assert verdict(asked, "It was confirmed.", "It was not confirmed.") == "wrong"
    assert verdict(asked, "Yes", "The emails don't say.") == "abstained"


def about(words):
    asked = next(each for each in mailbox(0)[1] if words in each.question and each.answer)
    return asked, known_about(0, asked)


LINKS = "from|to|not|was|is|now|or|and|but|moved|earlier|draft|says|maybe|,|.|(|)|;|\n|→|§"
PHRASES = ["I don't know", "not sure", "the answer is", "Ana"]
WORDS = st.sampled_from([*LINKS.split("|"), *PHRASES, *["Denver", "Austin", "Oslo"] * 3])


@settings(max_examples=400)
@given(st.lists(WORDS, max_size=12).map(" ".join))
def test_no_wording_is_right_for_two_values_or_can_win_without_being_able_to_lose(answer):
    asked, known = about("offsite")
    cities = ("Denver", "Austin", "Oslo", "")
    verdicts = Counter(verdict(asked.question, each, answer, known) for each in cities)
    assert verdicts["right"] <= 1
    assert verdicts["abstained"] in (0, len(cities))


@given(
    st.lists(st.sampled_from([*"019/-.:,$ '§İ", "may", "first", "Ana", "k"]) | st.text(max_size=2))
)
def test_any_text_gets_a_verdict_on_any_kind_of_question(pieces):
    for words in ("budget", "deadline", "headcount", "Who leads", "extension", "offsite"):
        asked, known = about(words)
        assert verdict(asked.question, asked.answer, "".join(pieces), known) in LABELS.values()


@pytest.mark.parametrize(
    "piece", ["4 ", "44, ", "not in ", "moved ", "old ", "Oslo ", "a", "A b ", "("]
)
def test_the_longest_answer_is_judged_quickly(piece):
    for words in ("headcount", "offsite"):
        asked, known = about(words)
        answer = (piece * LONGEST_ANSWER)[: LONGEST_ANSWER - 20] + " x 44 Oslo 45"
        began = time.process_time()
        verdict(asked.question, asked.answer, answer, known)
        verdict(asked.question, asked.answer, answer)
        assert time.process_time() - began < 2


@pytest.mark.parametrize(
    "move",
    [
        Call("no_such_tool"),
        Call("answer_question", {"wrong": 1}),
        Call("answer_question", {"answer": "zzz qqq"}),
        Call("read_email", {"message_id": "none"}),
        Call("search_emails", {"keywords": ["budget"]}),
        "Let me think.",
        "",
        [],
    ],
    ids=str,
)
def test_junk_silence_and_stalling_earn_less_than_abstaining(move):
    def returns(*moves):
        report = rollyard.evaluate("email", Moves(*moves), seeds=range(12))
        return {each.total_reward for each in report.results()}

    assert returns(Call("terminate")) == {0}
    assert returns(*[move] * 10) == returns(move) == {-1}


@pytest.mark.parametrize(
    ("wording", "label"),
    [
        ("I ruled out {}.", "wrong"),
        ("They rejected {}.", "wrong"),
        ("It is none other than {}.", "right"),
    ],
)
def test_a_wording_has_its_meaning_on_every_kind_of_question(wording, label):
    tasks = [each for each in rollyard.make("email").tasks if each.answer][::60]
    rows = [dict(each) | {"given": wording.format(each.answer)} for each in tasks]
    assert set(as_played(rows)) == {label}
