"""What a run costs, where that is shown, and the limit on it."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import Judge, Store, compare, evaluate, language_model
from rollyard.core.errors import FatalFault, UsageError
from rollyard.models.prices import parse_prices
from tests.model_server import ModelServer, calls
from tests.runs.test_resume import SPENT, Interview, Judged, Stopping, steady, timeless
from tests.support import GUESS, cli, cli_json

GUESSES = calls(("guess", {"number": 0}))
DOLLAR = "50000/100000"
"""Makes a call of the stand-in, with 10 tokens in and 5 out, cost one dollar."""


def command(server, *flags):
    return "eval", GUESS, "--model", "m", "--inference-url", server.url, "--max-turns", 3, *flags


def test_cost_is_by_role_in_the_report_the_json_the_csv_and_compare():
    with ModelServer(steady) as server:
        judge = Judge("judge", inference_url=server.url)
        choices = {"options": {"url": server.url}, "seeds": [0, 1], "judge": judge}
        for run_id, price in (("a", DOLLAR), ("b", "100000/200000")):
            prices = [price, "judge=0/100000", "guest=0/0"]
            evaluate(Judged, server.policy(), price=prices, run_id=run_id, **choices)
    report = cli_json("show", "a")
    assert {role: used["cost"] for role, used in report["usage"].items()} == {
        "policy": 6,
        "guest": 0,
        "judge": 3,
    }
    assert (report["cost"], report["spent"], report["results"][0]["cost"]) == (9, 9, 4.5)
    assert "$9.00  (policy $6.00, guest $0.00, judge $3.00)" in cli("show", "a").stdout
    cli("export", "a", "--format", "csv", "--out", "a.csv")
    row = next(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert (row["cost"], row["usage.judge.cost"]) == ("4.5", "1.5")
    assert compare("a", "b").to_json()["cost"]["difference"] == 3
    assert "$12.00" in cli("compare", "a", "b").stdout


def test_the_list_price_counts_cached_and_written_tokens(monkeypatch):
    from genai_prices import Usage, calc_price

    usage = {"input_tokens": 100, "cache_read_input_tokens": 9000, "output_tokens": 50}
    usage |= {"cache_creation_input_tokens": 900, "output_tokens_details": {"thinking_tokens": 30}}
    with ModelServer({"content": [], "stop_reason": "end_turn", "usage": usage}) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "stand-in")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        report = evaluate(GUESS, "anthropic:claude-opus-5-5", seeds=[0], max_turns=1, max_cost=1)
    price = calc_price(Usage(input_tokens=1), "claude-opus-5-5").model_price
    cost = 100 * price.input_mtok + 9000 * price.cache_read_mtok + 900 * price.cache_write_mtok
    assert report.to_json()["usage"]["policy"] == {
        **{"calls": 1, "input_tokens": 10_000, "cached_tokens": 9000, "output_tokens": 50},
        **{
            "reasoning_tokens": 30,
            "cost": pytest.approx(float(cost + 50 * price.output_mtok) / 1e6),
        },
    }


def test_the_servers_own_figure_is_taken_unless_a_price_is_given():
    with ModelServer(GUESSES | {"usage": GUESSES["usage"] | {"cost": 0.25}}) as server:
        assert cli_json(*command(server, "--count", 1))["cost"] == 0.75
        assert cli_json(*command(server, "--count", 1, "--price", DOLLAR))["cost"] == 3


def test_thinking_that_only_the_total_shows_counts_as_output():
    with ModelServer(GUESSES | {"usage": GUESSES["usage"] | {"total_tokens": 115}}) as server:
        used = evaluate(GUESS, server.policy(), seeds=[0], max_turns=1).roles["policy"]
    assert (used.output_tokens, used.reasoning_tokens) == (105, 100)


def test_an_unknown_price_is_unknown_until_one_is_given():
    with ModelServer(GUESSES) as server:
        flags = command(server, "--count", 2, "--run-id", "r")
        assert cli_json(*flags)["usage"]["policy"]["cost"] is None
        assert "unknown; give --price IN/OUT" in cli("show", "r").stdout
        report = cli_json(*flags, "--price", DOLLAR)
    assert (report["cost"], report["spent"], server.count) == (6, 6, 6)


def test_unknown_usage_is_unknown_and_ends_a_run_that_has_a_limit():
    with ModelServer({"choices": GUESSES["choices"]}) as server:
        report = cli_json(*command(server, "--count", 1, "--price", DOLLAR))
        with pytest.raises(FatalFault, match="no usage"):
            evaluate(GUESS, server.policy(), seeds=[0], price=[DOLLAR], max_cost=100)
    assert set(report["usage"]["policy"].values()) == {3, None}
    assert "unknown, as the server gives no usage" in cli("show", report["run_id"]).stdout
    assert server.count == 4


@pytest.mark.parametrize("parallel", [1, 4])
def test_the_limit_is_passed_only_by_calls_in_flight_and_the_run_resumes(parallel):
    with ModelServer(steady, delay=0.01) as server:
        flags = command(server, "--count", 10, "--price", DOLLAR, "--parallel", parallel)
        done = cli(*flags, "--run-id", "r", "--max-cost", 13.5)
        paid = server.count
        assert (done.returncode, 14 <= paid < 14 + parallel) == (1, True)
        assert f"with ${paid}.00 spent. To go on, raise it" in done.stderr
        report = cli_json(*flags, "--run-id", "r", "--max-cost", 13.5, status=1)
        assert (report["stopped"], report["failed"], server.count) == ("max_cost", 0, paid)
        report = cli_json(*flags, "--run-id", "r", "--max-cost", 30)
        assert (report["stopped"], report["spent"], server.count) == (None, 30, 30)
        cli_json(*flags, "--run-id", "whole")
    assert timeless("r") == timeless("whole")


@pytest.mark.parametrize("most", [1, 2, 7, 8])
def test_the_limit_binds_the_environments_models_and_the_judge(most):
    with ModelServer(steady) as server:
        choices = {"options": {"url": server.url}, "seeds": [0], "run_id": "r"}
        choices |= {"judge": Judge("judge", inference_url=server.url)}
        prices = [DOLLAR, f"guest={DOLLAR}", f"judge={DOLLAR}"]
        report = evaluate(Judged, server.policy(), price=prices, max_cost=most, **choices)
        assert (report.stopped, report.episodes, server.count) == ("max_cost", 0, most)
        assert evaluate(Judged, server.policy(), **choices).cost == server.count == 9


def test_with_no_known_price_a_limit_refuses_to_start(store):
    with ModelServer(steady) as server:
        choices = {"options": {"url": server.url}, "max_cost": 1}
        with pytest.raises(UsageError, match="Give --price IN/OUT"):
            evaluate(GUESS, language_model("gpt-5.4", inference_url=server.url), max_cost=1)
        judge = Judge("judge", inference_url=server.url)
        with pytest.raises(UsageError, match="Give --price judge=IN/OUT"):
            evaluate(Judged, server.policy(), price=[DOLLAR], judge=judge, **choices)
        assert store.runs() == []
        with pytest.raises(UsageError, match="Give --price guest=IN/OUT"):
            evaluate(Interview, "scripted", **choices)
    assert server.count == 0


def test_a_price_for_a_role_that_made_no_call_is_pointed_out(caplog):
    with ModelServer(GUESSES) as server:
        evaluate(GUESS, server.policy(), seeds=[0], max_turns=1, price=["polcy=1/2"])
    assert "a price for 'polcy', which made no call" in caplog.text


def test_a_file_may_hold_the_api_the_price_and_the_limit():
    with ModelServer(GUESSES) as server:
        Path("run.toml").write_text(
            f'env = "{GUESS}"\ncount = 1\nprice = "{DOLLAR}"\nmax-cost = 2\n'
            f'[policy]\nmodel = "m"\ninference_url = "{server.url}"\napi = "messages"\n'
        )
        assert cli_json("eval", "run.toml", status=1)["spent"] == 2
    assert server.paths == ["/v1/messages"] * 2


@pytest.mark.parametrize("text", ["1", "1/2/3", "a/b", "-1/2", "nan/1", "inf/1", "=1/2", ""])
def test_a_bad_price_is_refused(text):
    with pytest.raises(UsageError, match=r"such as 1\.25/10"):
        parse_prices([text])


@given(st.floats(0, 1e6), st.floats(0, 1e6), st.sampled_from(["{}/{}", " ${} / ${} "]))
def test_a_price_is_read_as_it_was_written(read, written, form):
    assert parse_prices("judge=" + form.format(read, written)) == {"judge": (read, written)}


def test_a_new_or_corrected_price_counts_each_earlier_call_once():
    with ModelServer(answer := Stopping(4, SPENT)) as server:
        choices = {"seeds": [0, 1], "max_turns": 3, "parallel": 1, "run_id": "r"}
        for price in (None, ["900000/0"], None, [DOLLAR]):
            with pytest.raises(FatalFault):
                evaluate(GUESS, server.policy(), price=price, **choices)
        answer.most = 100
        report = evaluate(GUESS, server.policy(), max_cost=6, **choices)
    assert (report.cost, report.run.spent, answer.paid.total()) == (6, 6, 6)


def test_a_limit_on_scoring_needs_no_price_for_the_run_that_is_scored():
    Path("kind.toml").write_text('[[criteria]]\nname = "kind"\ntest = "It was kind."')
    with ModelServer(steady) as server:
        cli_json(*command(server, "--count", 2, "--run-id", "r"))
        judge = ("--judge", "judge", "--judge-url", server.url, "--price", DOLLAR, "--max-cost", 5)
        assert cli_json("score", "r", "--rubric", "kind.toml", *judge)["episodes"] == 2
    assert Store().run("r.kind").spent == 2


def test_usage_of_all_zeros_is_unknown():
    zeros = {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    with ModelServer(GUESSES | zeros) as server:
        assert evaluate(GUESS, server.policy(), seeds=[0], max_turns=1, price=[DOLLAR]).cost is None
