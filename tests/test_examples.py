"""The customer-service example, with a role's model chosen by the user, and pass^k."""

import pytest

from rollyard import Call, Env, Step, evaluate, tool
from tests.model_server import ModelServer, says
from tests.support import ROOT, Moves, cli, cli_json

SUPPORT = str(ROOT / "examples" / "support.py")


def customer(body):
    return says("Please help." if len(body["messages"]) == 2 else "Thanks. [end of chat]")


def test_the_customer_speaks_first_and_the_database_gives_the_score(store):
    with ModelServer(customer) as server:
        roles = {"customer": server.policy(model="shopper")}
        report = evaluate(SUPPORT, "scripted", roles=roles, repeats=2, run_id="r")
        too_much = Moves(*(Call("cancel", {"order": each}) for each in (101, 102)), "Done.")
        assert evaluate(SUPPORT, too_much, roles=roles).mean_return == 0
        assert evaluate(SUPPORT, Moves("Goodbye."), roles=roles).mean_return == 0
    assert (report.mean_return, report.roles["customer"].calls) == (1, 12)
    assert {body["model"] for body in server.requests} == {"shopper"}
    assert store.episode("r/0").opening.text == "Please help."
    assert cli_json("replay", "r")["same"] == 6
    assert "pass^2" in cli("show", "r").stdout


def test_a_role_gives_a_built_in_environment_its_model_and_a_misspelt_one_is_told_of(caplog):
    with ModelServer(says("[[1, 2]]")) as server:
        roles = {"breaker": server.policy(), "braker": server.policy()}
        report = evaluate("forge", "scripted", roles=roles, seeds=[0])
    assert report.roles["breaker"].calls == server.count == 3
    assert server.requests[0]["max_tokens"] == 256
    assert "The role 'braker' made no call" in caplog.text


class Tries(Env):
    """Passes on the first 4, 3, 2 and 0 tries of seeds 0 to 3."""

    played = None

    def reset(self, seed):
        Tries.played[seed] += 1
        self.passes = Tries.played[seed] <= (4, 3, 2, 0)[seed]
        return "Try."

    @tool
    def attempt(self) -> Step:
        return Step("Done.", float(self.passes), done=True)


def test_pass_all_equals_what_is_worked_out_by_hand():
    Tries.played = [0] * 4
    report = evaluate(Tries, Moves(Call("attempt")), seeds="0-3", repeats=4, parallel=1).to_json()
    # Of the six pairs of tries, 6, 3, 1 and 0 both pass.
    assert report["pass_all"] == pytest.approx({1: 9 / 16, 2: 10 / 24, 4: 1 / 4})
    assert report["pass_at"] == pytest.approx({1: 9 / 16, 2: 17 / 24, 4: 3 / 4})
