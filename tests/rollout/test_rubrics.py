import json
from pathlib import Path

import pytest

from rollyard import Criterion, Env, Judge, RollyardError, Rubric, Step, UsageError, evaluate
from tests.model_server import ModelServer, error, says
from tests.serving import serving
from tests.support import QUIZ, Dice, Moves, cli, cli_json, comparable


class Essay(Env):
    """Say why the sky is blue."""

    rubric = Rubric(
        Criterion("right", "The answer agrees with the reference.", weight=3),
        Criterion("brief", lambda turn: len(turn.decision.reply) < 10, each_turn=True),
    )

    def reset(self, seed):
        return "Why?"

    def reply(self, text):
        return Step("Go on.", 0.5, done=text.endswith("."))

    def reference(self):
        return "scattering"


def verdict(score, name="right"):
    return says(json.dumps({name: {"reason": "Because.", "score": score}}))


def test_a_rubric_adds_its_weighted_score_and_keeps_the_reasons(store):
    with ModelServer(verdict(1)) as model:
        judge = Judge("m", inference_url=model.url)
        evaluate(Essay, Moves("Well", "light scatters."), seeds=[0], judge=judge, run_id="r")
    episode = store.episode("r/0")
    assert episode.result.metrics == {"rubric": 0.875, "rubric.right": 1, "rubric.brief": 0.5}
    assert (episode.result.total_reward, episode.verdicts[0].reason) == (1.875, "Because.")
    assert [(each.agent, each.request) for each in episode.exchanges] == [
        ("judge", model.requests[0])
    ]
    assert "scattering" in json.loads(model.requests[0]["messages"][1]["content"]).values()
    assert cli_json("replay", "r")["same"] == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (says("Looks good to me!"), "bad_verdict"),
        (verdict(7), "bad_verdict"),
        (verdict(1, "another"), "bad_verdict"),
        (error(500, "Down."), "judge_server_error"),
        (error(400, "maximum context length is 9"), "judge_overflow"),
    ],
)
def test_a_judge_that_fails_is_never_a_zero_and_resume_only_scores_again(answer, cause):
    class Once(Moves):
        def start(self, seat):
            started.append(seat)
            return super().start(seat)

    started = []
    with ModelServer(answer) as model:
        same = {
            "seeds": [0],
            "judge": Judge("m", inference_url=model.url, retries=0),
            "run_id": "r",
        }
        [failed] = evaluate(Essay, Once("No."), **same).results()
        model.answers = [verdict(0)]
        [scored] = evaluate(Essay, Once("No."), **same).results()
    assert (failed.total_reward, failed.failure.cause) == (None, cause)
    assert (scored.total_reward, scored.status, len(started)) == (0.75, "terminated", 1)


def test_the_judge_has_its_own_concurrency():
    with ModelServer(verdict(1), delay=0.05) as model:
        judge = Judge("m", inference_url=model.url, parallel=2)
        evaluate(Essay, Moves("No."), seeds="0-11", judge=judge)
    assert (model.count, model.peak) == (12, 2)


def test_a_criterion_sees_the_episode_as_it_was_played_also_on_a_retry():
    seen = []

    def flaky(episode):
        seen.append((episode.result.status, episode.result.total_reward))
        if len(seen) == 1:
            raise RuntimeError("bad \udcff")
        return 1

    class Graded(Essay):
        rubric = Rubric(Criterion("flaky", flaky))

    means = [evaluate(Graded, Moves("No."), seeds=[0], run_id="r").mean_return for _ in "ab"]
    assert (means, seen) == ([None, 1.5], [("terminated", 0.5)] * 2)


def test_a_judge_whose_key_is_refused_names_its_own_flag():
    with ModelServer(verdict(1), key="another") as model:
        judge = Judge("m", inference_url=model.url, api_key="wrong")
        with pytest.raises(RollyardError, match="Set --judge-api-key"):
            evaluate(Essay, Moves("No."), seeds=[0], judge=judge)


def test_a_rubric_that_needs_a_judge_says_so():
    with pytest.raises(UsageError, match="--judge"):
        evaluate(Essay, "random")


def test_score_makes_a_new_run_from_code_or_from_toml(store):
    evaluate(Dice, "random", seeds="0-3", run_id="r")
    before = comparable("r")
    Path("lucky.py").write_text(
        "from rollyard import Criterion, Rubric\n"
        "LUCKY = Rubric(Criterion('six', lambda episode: 'six' in episode.result.achievements))"
    )
    scored = cli_json("score", "r", "--rubric", "lucky.py")
    assert (scored["run_id"], scored["metrics"]["rubric"]) == (
        "r.lucky",
        scored["achievements"]["six"],
    )
    assert comparable("r") == before
    assert [each.turns for each in comparable("r.lucky")] == [each.turns for each in before]
    Path("kind.toml").write_text('\ufeff[[criteria]]\r\nname = "kind"\r\ntest = "It is kind."\r\n')
    with ModelServer(
        verdict(0.5, "kind"), error(500, "x"), says("?"), says("?"), verdict(0.5, "kind")
    ) as model:
        flags = (
            "score",
            "r.lucky",
            "--rubric",
            "kind.toml",
            "--judge",
            "m",
            "--judge-url",
            model.url,
        )
        cli(*flags, "--judge-parallel", 1)
        again = cli_json(*flags)
    assert again["metrics"] == {"rubric": 0.5, "rubric.kind": 0.5}
    assert again["mean_return"] == pytest.approx(store.report("r").mean_return + 0.5)
    Path("kind.toml").write_text('[[criteria]]\nname = "kind"\ntest = "Kind."\nwieght = 2')
    assert "unknown key 'wieght'" in cli(*flags).stderr


def test_a_server_scores_by_the_rubric_too(tmp_path):
    with ModelServer(verdict(1), says("?")) as model:
        flags = ("--judge", "m", "--judge-url", model.url)
        with serving(tmp_path, "tests.rollout.test_rubrics:Essay", QUIZ, *flags) as server:
            assert server.session("essay")("step", action="Light.")["reward"] == 1.5
            assert (
                server.rollout("essay", ops=[{"action": "No."}], status=502)["code"]
                == "bad_verdict"
            )
            assert server.http.get("/task_info").json()["rubric"].keys() == {"outcome", "events"}
