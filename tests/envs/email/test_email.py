import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollyard
from rollyard import Call, Observation, ToolError, UsageError
from rollyard.envs.email.env import EmailEnv
from rollyard.envs.email.mail import layout
from rollyard.envs.email.mail.index import open_index
from rollyard.envs.email.scripted import answering
from rollyard.envs.email.synthetic.mailbox import mailbox
from tests.envs.email.letters import BOB, EVE, ME, indexed, jsonl, options, question, row
from tests.model_server import ModelServer, calls
from tests.serving import KEY, serving
from tests.support import ROOT, Moves, cli, cli_json, episode_of

MINE = [
    row("a", "The price is $40 a unit."),
    row("b", 'She said "buy now" by e-mail.', "2001-03-02", ME, [EVE], bcc=["boss@x.example"]),
    row("c", "Cats OR dogs, NEAR the door: 5 * 3.", "2001-03-03", EVE, [BOB], cc=[ME]),
    row("d", "Cats only. The prices rose.", "2001-03-16 23:59:59", to=[EVE], bcc=[ME, "spy@x.y"]),
]
HIDDEN = [
    row("later", "The price is secret. Cats.", "2001-03-17 00:00:00"),
    row("zoned", "The price is secret.", "2001-03-16T20:00:00-08:00"),
    row("hers", "The price is secret. * Cats cats.", to=[EVE]),
    row("alike", "The price is secret.", to=["some@x.example", "me@x.example.org"]),
    row("a", "The price is secret.", to=[EVE]),
]


def opened(rows, name="mail"):
    env = rollyard.make("email", **options(rows, name=name))
    env.reset(0)
    return env


def ids(listing):
    return "".join(re.findall(r"(?m)^<(\w+)@x>", listing))


@pytest.fixture(params=[1, 1000], ids=["words in the file", "words on first search"])
def env(request, monkeypatch):
    monkeypatch.setattr(layout, "LARGE_INBOX", request.param)
    return opened(MINE + HIDDEN)


def test_keywords_are_text_and_never_syntax(env):
    expected = {
        ("cats",): "dc",
        ("cats", "OR", "dogs"): "c",
        ("cats OR dogs",): "c",
        ("price OR cats",): "",
        ("NEAR",): "c",
        ("NEAR(cats dogs)",): "",
        ("cats", "NOT", "dogs"): "",
        ("cats", "-dogs"): "c",
        ("price*",): "a",
        ("*",): "c",
        ('"',): "b",
        ('"buy now"',): "b",
        ('buy" OR "cats',): "",
        ("e-mail",): "b",
        ("subject:note",): "",
        ("^door", "$40"): "",
        ("NOTE", "$40"): "a",
        ("",): "dcba",
    }
    assert {words: ids(env.search_emails(words)) for words in expected} == expected


def test_filters_narrow_a_search(env):
    for keywords in ([], ["note"]):

        def found(keywords=keywords, **filters):
            return ids(env.search_emails(keywords, **filters))

        assert found(from_addr=f"Bob <{BOB.upper()}>") == found(from_addr="bob") == "da"
        assert (found(from_addr="ob@x.example"), found(to_addr=ME)) == ("", "dca")
        assert found(sent_after="2001-03-02", sent_before="2001-03-03") == "b"
        assert found(max_results=2) == "dc"
    with pytest.raises(ToolError, match="sent_after as YYYY-MM-DD"):
        env.search_emails([], sent_after="3/2/01")


def test_no_tool_reaches_another_inbox_or_a_later_day(env):
    wider = {"inbox": EVE, "sent_before": "2999-01-01", "max_results": 10**9}
    assert ids(env.search_emails([], **wider)) == "dcba"
    assert env.search_emails(["secret"], **wider) == "No emails match."
    assert "secret" not in env.read_email("a@x")
    refusals = set()
    for name in ("later", "zoned", "hers", "alike", "nobodys"):
        with pytest.raises(ToolError) as refusal:
            env.read_email(f"<{name}@x>")
        refusals.add(str(refusal.value))
    assert len(refusals) == 1


def test_only_its_sender_learns_who_else_had_a_blind_copy(env):
    assert "Bcc: boss@x.example" in env.read_email("<b@x>")
    assert f"Bcc: {ME}\n" in env.read_email("<d@x>")
    assert [ids(env.search_emails([], to_addr=each)) for each in ("boss", "spy")] == ["b", ""]


def test_mail_out_of_sight_changes_no_result(env):
    alone = opened(MINE, "alone")
    words = st.sampled_from(["the", "price", "cats", "secret", "*", '"', "\0", "\ud800", "AND"])
    days = st.sampled_from(["", "0001-01-01", "2001-03-02", "2001-03-17", "9999-12-31"])
    people = st.sampled_from(["", ME, EVE, "x", "%"])

    @settings(max_examples=60)
    @given(st.lists(words | st.text(max_size=3), max_size=2), people, people, days, days)
    def same(keywords, sender, recipient, after, before):
        arguments = keywords, sender, recipient, after, before
        assert env.search_emails(*arguments) == alone.search_emails(*arguments)

    same()


@pytest.mark.parametrize(("large", "in_memory"), [(1, 0), (1000, 64)])
def test_many_inboxes_are_searched_with_few_held_in_memory(large, in_memory, monkeypatch):
    monkeypatch.setattr(layout, "LARGE_INBOX", large)
    people = [f"p{number}@x.example" for number in range(70)]
    asked = [question(id=each, inbox_address=each) for each in people]
    env = rollyard.make("email", **options([row("a", "Hello", to=people)], *asked))
    for seed in range(75):
        env.reset(seed)
        assert ids(env.search_emails(["hello"])) == "a"
    held = "SELECT 1 FROM temp.sqlite_master WHERE sql LIKE '%fts5%'"
    assert len(open_index(Path("mail.db")).rows(held)) == in_memory


def test_the_metrics_follow_the_right_messages_under_any_of_their_ids():
    copy = MINE[0] | {"message_id": "<z@x>"}
    settings = options([*MINE, copy], question(message_ids=["z@x", "<b@x>", "<c@x>", "<gone@x>"]))
    episode = episode_of(
        "enron",
        Call("search_emails", {"keywords": "the note", "to_addr": None, "max_results": None}),
        Call("read_email", {"message_id": "<a@x>"}),
        Call("answer_question", {"answer": "forty dollars", "sources": "<a@x>"}),
        options=settings,
    )
    shares = {"in_sight": 0.75, "found": 0.5, "read": 0.25, "cited": 0.25}
    assert episode.result.metrics == {"correct": 1, "abstained": 0, "turns": 3} | shares
    assert episode.result.total_reward == 1


def test_scripted_answers_all_that_can_be_answered_and_abstains_on_the_rest():
    report = rollyard.evaluate("email", "scripted", seeds=range(60), split="test")
    asked = [*mailbox(0)[1].split("test")][:60]
    assert report.mean_return == pytest.approx(sum(bool(each.answer) for each in asked) / 60)
    assert 0.75 < report.mean_return < 1


def test_scripted_needs_nothing_but_what_it_is_shown():
    script = answering("Question: Where is the Teal Ibis offsite?")
    assert next(script).arguments == {"keywords": ["Teal Ibis", "offsite"]}
    script.send(Observation("<1@x> 2024-01-01 a@x | Plans | soon"))
    answer = script.send(Observation("To: b\n\nThe Teal Ibis offsite moved from Bern to Quito."))
    assert answer.arguments == {"answer": "Quito", "sources": ["<1@x>"]}


def test_abstaining_scores_nothing_and_guessing_or_stalling_less():
    def mean(*moves):
        return rollyard.evaluate("email", Moves(*moves), seeds=range(20)).mean_return

    [(commonest, _)] = Counter(each.answer for each in mailbox(0)[1] if each.answer).most_common(1)
    assert mean(Call("terminate")) == mean(Call("answer_question", {"answer": "No idea."})) == 0
    assert mean(Call("answer_question", {"answer": commonest})) <= -0.8
    assert mean(*[Call("search_emails", {"keywords": []})] * 10) == -1


def test_it_passes_the_check():
    assert rollyard.check("email", count=2) == []


def test_the_default_mailbox_is_the_same_everywhere_and_has_every_kind_of_question():
    index, asked = mailbox(0)
    assert (index.digest, asked.digest) == ("1ae980a2e133d929", "c05cb13df6352c9f")
    assert index.rows("SELECT count(*) FROM messages")[0][0] > 2500
    assert min(Counter(len(each.message_ids) for each in asked)[n] for n in (0, 1, 2)) > 200
    train, test = (
        {re.search(r" [A-Z]\w+ [A-Z]\w+", each.question)[0] for each in asked.split(name)}
        for name in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (112, 28, set())
    assert "(synthetic mail)" in rollyard.make("email").reset(0).text


def test_the_pages_toml_runs_as_it_stands_against_a_server(tmp_path, monkeypatch):
    def model(body):
        """Plays as `scripted` does, from the conversation alone."""
        _, opening, *rest = body["messages"]
        script = answering(opening["content"])
        call = next(script)
        for message in rest[1::2]:
            call = script.send(Observation(message["content"]))
        return calls((call.tool, call.arguments))

    file = ROOT / "examples" / "email.toml"
    assert f"```toml\n{file.read_text()}```" in (ROOT / "docs" / "email.md").read_text()
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)
    with ModelServer(model, key="gsk_T3st0nLy4Lo0p") as groq:
        provider = {"GROQ_BASE_URL": groq.url, "GROQ_API_KEY": groq.key}
        with serving(tmp_path, "email", **provider) as server:
            # Only the port is another: tests that run at once cannot all have 8102.
            report = cli_json("eval", file, "--base-url", server.url)
    assert [each["return"] for each in report["results"]] == [1, 1, 1]
    sent = {key: groq.requests[0][key] for key in ("model", "temperature", "top_p", "max_tokens")}
    assert sent == {
        "model": "openai/gpt-oss-120b",
        "temperature": 0.2,
        "top_p": 0.8,
        "max_tokens": 1024,
    }


def test_changed_mail_is_noticed_on_resume_and_on_replay():
    def run(rows):
        return rollyard.evaluate("email", "scripted", options=options(rows), run_id="r")

    run(MINE)
    assert run(MINE[::-1]).episodes == 1
    assert cli("replay", "r").returncode == 0
    with pytest.raises(UsageError, match="data has changed"):
        run(MINE + HIDDEN)
    replayed = cli("replay", "r")
    assert (replayed.returncode, "mail_hash" in replayed.stdout) == (1, True), replayed.stdout


@pytest.mark.parametrize(
    ("cited", "day"),
    [
        ('"[""<a@x>"", ""<b@x>""]"', "2001-03-16"),
        ("['<a@x>' '<b@x>']", "2001-03-16 23:00:00-08:00"),
        ("a@x; b@x", "16 Mar 2001"),
        ('"<a@x>,<b@x>"', '"March 16, 2001"'),
    ],
)
def test_a_question_is_read_from_a_csv_file_however_its_cells_are_written(cited, day):
    settings = options(MINE) | {"questions": "asked.csv"}
    Path("asked.csv").write_text(
        "ID,Question,Answer,Message IDs,Inbox Address,Query Date,how_realistic\n"
        f"7,What is the price?,$40,{cited},Me <{ME.upper()}>,{day},0.8\n"
    )
    [read] = rollyard.make("email", **settings).tasks
    expected = question(id="7", message_ids=["<a@x>", "<b@x>"], split=None)
    assert read.model_dump(mode="json") == expected | {
        "mail_hash": open_index(Path("mail.db")).digest
    }


def test_seed_s_is_question_s_of_a_parquet_file():
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    rows = [question(id=9 - number, question=f"Number {number}?") for number in range(3)]
    parquet.write_table(arrow.Table.from_pylist(rows), "asked.parquet")
    env = rollyard.make("email", **options(MINE) | {"questions": "asked.parquet"})
    assert env.reset(2).text == f"Inbox: {ME}\nToday: 2001-03-16\nQuestion: Number 2?"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"query_date": "01/02/2001"}, "line 1: query_date: '01/02/2001' is not a date"),
        ({"query_date": 36959}, "36959 is not a date"),
        ({"inbox_address": "me"}, "'me' is not one email address"),
        ({"inbox_address": "who@x.example"}, "has no mail of who@x.example"),
        ({"answer": None}, "has message_ids, but no answer"),
        ({"answer": None, "message_ids": None}, "no question in .* has an answer"),
    ],
)
def test_a_question_that_cannot_be_put_is_refused(changes, said):
    settings = options(MINE) | {"questions": jsonl("bad.jsonl", [question(**changes)])}
    with pytest.raises(UsageError, match=said):
        rollyard.make("email", **settings)


def test_mail_that_is_replaced_during_a_run_is_named():
    class Replacing(EmailEnv):
        def reset(self, seed):
            indexed(jsonl("more.jsonl", MINE + HIDDEN))
            return super().reset(seed)

    with pytest.raises(UsageError, match=r"asked\.jsonl or .*mail\.db was edited while in use"):
        rollyard.evaluate(Replacing, "scripted", options=options(MINE), seeds="0-1", parallel=1)


def test_mail_without_questions_is_refused():
    with pytest.raises(UsageError, match="Add --set questions=FILE"):
        rollyard.make("email", mail=options(MINE)["mail"])
