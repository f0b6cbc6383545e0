"""Agent programs: how they are started, what they reach, how they end, and what is kept."""

import asyncio
import json
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from aiohttp import web

from rollyard import (
    Criterion,
    Env,
    Judge,
    Rubric,
    Step,
    Store,
    compare,
    evaluate,
    export,
    language_model,
    on_wasted_turn,
    tool,
)
from rollyard.core.errors import FatalFault, UsageError
from rollyard.models.view import View
from rollyard.rollout.programs import episode as programs
from tests.model_server import HANG, ModelServer, Raw, calls, error, says
from tests.models.real_model import one_thread, smol_folder  # noqa: F401
from tests.peers import run_with
from tests.runs.test_resume import GOOD, SPENT
from tests.support import GUESS, ROOT, cli, cli_json, started, until

PYTHON, AGENTS = shlex.quote(sys.executable), ROOT / "tests" / "agents"
SDKS = f"{PYTHON} {AGENTS / 'with_sdks.py'}"
CITY = "tests.rollout.test_programs:City"
PARIS = says("Paris")
KEY = "sk-proj-4f9Qx7Lm2Zr8Tb6Wc1Yd"


class City(Env):
    """Name the city."""

    max_turns = 5

    def reset(self, seed):
        return "What is the capital of France?"

    @tool
    def look(self) -> str:
        """Look around."""
        return "A tower of iron."

    def reply(self, text):
        return Step(f"You said {text!r}.", reward=float("Paris" in text), done=True)


class Costly(City):
    """Name the city."""

    @on_wasted_turn
    def wait(self) -> Step:
        return Step("Time passes.", reward=-1)


def plain(behaviour):
    return f"{PYTHON} -S {AGENTS / 'plain.py'} {behaviour}"


def played(program, *answers, env=City, settings=None, **choices):
    with ModelServer(*answers or [PARIS]) as server:
        policy = server.policy(**settings or {})
        report = evaluate(env, policy, program=program, **{"seeds": [0]} | choices)
    return report, Store().episode(f"{report.run.id}/0"), server


def gone(file):
    def dead(pid):
        return not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"

    return until(lambda: all(map(dead, map(int, Path(file).read_text().split()))), 10)


def looks_twice(body):
    if (seen := json.dumps(body).count("tower of iron")) < 2:
        reply = calls(("look", {}), content="Let me see.", reasoning_content="Look first.")
        reply["choices"][0]["message"]["tool_calls"][0]["id"] = f"call_{seen}"
        return reply
    return says("Paris", reasoning_content="It is the Eiffel Tower.")


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_agents_of_each_sdk_finish_streaming_and_not_against_each_dialect(api):
    with ModelServer(looks_twice, key=KEY, extensions=["parsed_arguments"]) as server:
        policy = server.policy(api=api, api_key=KEY)
        report = evaluate(City, policy, program=SDKS, seeds=range(8), parallel=2)
    episodes = [Store().episode(result.id) for result in report.results()]
    assert [each.result.total_reward for each in episodes] == [1] * 8, episodes[-1].program_log
    assert (report.turns, server.count, report.roles["policy"].input_tokens) == (24, 24, 240)
    assert {each.dialect for episode in episodes for each in episode.exchanges} == {api}
    assert sorted(map(str, server.requests)) == sorted(
        str(x.request) for e in episodes for x in e.exchanges
    )
    assert export(report.run.id, "sft", "out.jsonl") == 8
    if api != "chat":  # Signed reasoning went back to the model, even from another dialect.
        assert all(View(each.exchanges[-1]).messages[-2].reasoning for each in episodes)


def test_the_example_plays_from_the_command_line_and_replays():
    with ModelServer(calls(("guess", {"number": 50}))) as server:
        flags = ("--model", "m", "--inference-url", server.url, "--count", 1, "--run-id", "r")
        done = cli("eval", GUESS, "--program", f"{PYTHON} {ROOT / 'examples' / 'agent.py'}", *flags)
    assert (done.returncode, "agent.py` on m" in re.sub(r"\s*\n\s*", "", done.stdout)) == (0, True)
    assert (Store().report("r").mean_return, cli("replay", "r").returncode) == (1, 0)


@pytest.mark.usefixtures("one_thread")
def test_a_program_for_anthropics_sdk_runs_on_a_local_model():
    policy = language_model(f"hf:{smol_folder()}", temperature=0)
    report = evaluate(City, policy, program=SDKS, seeds=[5], max_turns=2, run_id="r")
    assert (report.failed, report.roles["policy"].output_tokens > 0) == (0, True)
    assert export("r", "tokens", "out.jsonl") >= 1


def test_a_model_in_the_prompt_style_has_its_written_calls_made_into_tool_calls():
    written = says('I look. {"name": "look", "arguments": {}}')
    _, episode, server = played(SDKS, written, PARIS, seeds=[0], settings={"tool_style": "prompt"})
    assert (episode.result.turns, episode.result.total_reward) == (2, 1)
    assert "tools" not in server.requests[1]
    assert server.requests[1]["messages"][2] == written["choices"][0]["message"]


def test_a_program_gets_its_prompt_and_a_token_and_no_real_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY + "a")
    monkeypatch.setenv("MY_COPY", f"Bearer {KEY}")
    monkeypatch.setenv("SEARCH_API_KEY", "its-own-business")
    _, episode, _ = played(plain("tells_all"), settings={"api_key": KEY})
    given = json.loads(Path("variables.json").read_text())
    assert given["prompt"] == "Name the city.\n\nWhat is the capital of France?\n"
    assert (given["ROLLYARD_MODEL"], given["ROLLYARD_SEED"]) == ("m", "0")
    assert (KEY in str(given), given["SEARCH_API_KEY"]) == (False, "its-own-business")
    assert episode.turns[0].decision.reply == "Paris\n"


def test_a_request_is_passed_on_unchanged_but_for_the_model_and_the_users_settings():
    body = {"model": "x", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
    body |= {"metadata": {"user_id": "u"}, "temperature": 1}

    def agent(prompt, variables):
        headers = {"x-api-key": variables["ANTHROPIC_API_KEY"], "anthropic-beta": "b"}
        url = f"{variables['ANTHROPIC_BASE_URL']}/v1/messages"
        return httpx.post(url, json=body, headers=headers, timeout=60).json()["content"][0]["text"]

    report, _, server = played(agent, settings={"api": "messages", "temperature": 0.5})
    assert server.requests == [body | {"model": "m", "temperature": 0.5}]
    assert (report.mean_return, server.headers[0]["anthropic-beta"]) == (1, "b")


def test_a_stream_is_relayed_as_it_comes_and_counted():
    heard, chunk = [], b'data: {"choices": [{"index": 0, "delta": {"content": "%b"}%b}]}\n\n'

    async def slowly(request):
        await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(
            request
        )
        await stream.write(chunk % (b"Pa", b""))
        while not heard:
            await asyncio.sleep(0.01)
        await stream.write(chunk % (b"ris", b', "finish_reason": "stop"'))
        await stream.write(b'data: {"choices": [], "usage": {"completion_tokens": 2}}\n\n')
        await stream.write(b"data: [DONE]\n\n")
        return stream

    async def agent(prompt, variables):
        import openai

        client = openai.AsyncOpenAI(
            base_url=variables["OPENAI_BASE_URL"], api_key=variables["OPENAI_API_KEY"]
        )
        messages = [{"role": "user", "content": prompt}]
        async with client:
            async for each in await client.chat.completions.create(
                model="x", messages=messages, stream=True
            ):
                heard.append(each.choices[0].delta.content)
        return "".join(heard)

    with ModelServer(Raw(303, b"", {"Location": "/later"}), gets={"/later": slowly}) as server:
        report = evaluate(City, server.policy(), program=agent, seeds=[0], price=["0/1000000"])
    assert (heard, report.mean_return, report.cost) == (["Pa", "ris"], 1, 2)


def numbered(body):
    """A reply that differs for each request, with token ids as vLLM gives them."""
    tokens = [ord(each) for message in body["messages"] for each in message["content"] + "|"]
    text = f"Paris {sum(tokens)}"
    reply = says(text)
    reply["choices"][0]["token_ids"] = [*map(ord, text + "|")]
    return reply | {"prompt_token_ids": tokens}


def test_sub_agents_and_a_compaction_export_as_the_conversations_that_the_model_saw():
    report, episode, server = played(plain("branching"), numbered, run_id="r")
    assert {role: used.calls for role, used in report.roles.items()} == {
        "policy": 3,
        "helper": 4,
        "compactor": 1,
    }
    replies = sorted(View(each).reply.text for each in episode.exchanges)

    assert export("r", "sft", "sft.jsonl") == 5
    lines = [json.loads(line)["messages"] for line in Path("sft.jsonl").read_text().splitlines()]
    seen = [
        [{k: v for k, v in each.items() if k != "weight"} for each in line[:-1]] for line in lines
    ]
    assert all(each in [request["messages"] for request in server.requests] for each in seen)
    said = [
        m["content"]
        for line in lines
        for m in line
        if m["role"] == "assistant" and m.get("weight", 1)
    ]
    assert sorted(said) == replies
    assert export("r", "sft", "sft.jsonl", agent="helper") == 2

    assert export("r", "tokens", "tokens.jsonl") == 5
    samples = map(json.loads, Path("tokens.jsonl").read_text().splitlines())
    trained = "".join(
        chr(t) for s in samples for t, own in zip(s["input_ids"], s["mask"], strict=True) if own
    )
    assert sorted(trained.split("|")[:-1]) == replies

    assert export("r", "atif", "atif.jsonl") == 1
    whole = json.loads(Path("atif.jsonl").read_text())
    steps = [step for each in (whole, *whole["subagent_trajectories"]) for step in each["steps"]]
    assert sorted(step["message"] for step in steps if "metrics" in step) == replies
    assert harbor_reads("atif.jsonl") == 1


def harbor_reads(file):
    check = "from harbor.models.trajectories import Trajectory as T; import sys; "
    check += "print(len([*map(T.model_validate_json, open(sys.argv[1]))]))"
    return int(run_with("harbor", "-c", check, file))


def test_any_policys_episodes_export_as_atif():
    with ModelServer(looks_twice) as server:
        evaluate(City, server.policy(api="messages"), seeds=[0, 1], run_id="model")
    evaluate(GUESS, "random", seeds=[0], max_turns=3, run_id="random")
    for run_id, count in (("model", 2), ("random", 1)):
        assert export(run_id, "atif", "atif.jsonl") == harbor_reads("atif.jsonl") == count
        steps = json.loads(Path("atif.jsonl").read_text().splitlines()[0])["steps"]
        assert (
            steps[2]["observation"]["results"][0]["source_call_id"]
            == steps[2]["tool_calls"][0]["tool_call_id"]
        )


@pytest.mark.parametrize(
    ("behaviour", "answers", "limits", "ending", "count"),
    [
        ("hangs", [], {"timeout": 0.5}, "time_limit", 0),
        ("floods", [], {}, "output_limit", 0),
        ("floods_errors", [], {}, "output_limit", 0),
        ("chatters", [], {"max_llm_calls": 3}, "max_llm_calls", 3),
        ("chatters", [], {}, "max_llm_calls", 100),
        ("chatters", [], {"max_episode_tokens": 31}, "max_episode_tokens", 3),
        ("chatters", [], {"max_episode_cost": 2, "price": ["100000/0"]}, "max_episode_cost", 2),
        ("chatters", [PARIS, error(400, "prompt is too long")], {}, "context_overflow", 2),
        ("needs_a_call", [PARIS], {}, "unusable_reply", 1),
        ("needs_a_call", [calls(("look", "{"))], {}, "unusable_reply", 1),
        ("needs_a_call", [error(500, "XML syntax error")], {}, "unusable_reply", 1),
    ],
)
def test_a_limit_or_a_crash_that_the_model_caused_is_scored_and_pays_for_its_turns(
    behaviour, answers, limits, ending, count
):
    report, episode, server = played(plain(behaviour), *answers, env=Costly, **limits)
    assert (report.endings, report.mean_return, server.count) == ({ending: 1}, -5, count)
    assert len(episode.program_log) <= 64 * 1024
    assert behaviour != "hangs" or gone("pids-0")


@pytest.mark.parametrize(
    ("limits", "ending"),
    [({"max_llm_calls": 2}, "max_llm_calls"), ({"max_episode_tokens": 30}, "max_episode_tokens")],
)
def test_the_same_limits_bind_a_policy(limits, ending):
    report, _, server = played(None, calls(("look", {})), env=Costly, run_id="r", **limits)
    assert (report.endings, report.mean_return, server.count) == ({ending: 1}, -3, 2)


def test_a_wait_for_the_server_is_not_the_programs_time():
    wait = error(429, "Slow down.", {"Retry-After": "2"})
    assert played(plain("brief"), wait, PARIS, timeout=1.5)[0].mean_return == 1


@pytest.mark.parametrize(
    ("program", "answers", "cause", "words"),
    [
        ("no-such-program", [], "program_not_started", "not found.*Check --program"),
        (plain("needs_a_call"), [calls(("look", {}))], "program_crashed", "a bug of its own"),
        ("kill -9 $$", [], "program_crashed", "signal 9"),
        (lambda prompt, variables: 1 / 0, [], "program_crashed", "ZeroDivisionError"),
        (plain("shrugs"), [PARIS, error(503, "Down.")], "server_error", "Down"),
        (plain("shrugs"), [PARIS, error(400, "Flagged.")], "bad_request", "gave up.*Flagged"),
        (plain("shrugs"), [error(400, "prompt is too long")], "prompt_too_long", "does not fit"),
    ],
)
def test_an_outage_or_any_other_crash_fails_the_episode(program, answers, cause, words):
    report, episode, _ = played(program, *answers, env=CITY, settings={"retries": 0}, run_id="r")
    assert (report.mean_return, [*report.failures]) == (None, [cause])
    assert re.search(words, episode.result.failure.message)
    assert cli("replay", "r").returncode == 0


def test_children_are_ended_and_named():
    report, _, _ = played(plain("leaves_children"), run_id="r")
    assert (report.mean_return, report.warnings, gone("pids-0")) == (
        1,
        {"left_children": 1, "no_model_calls": 1},
        True,
    )
    assert "left_children, in 1 episode" in cli("show", "r").stdout


def test_a_program_that_stays_after_the_end_is_ended_and_keeps_its_score(monkeypatch):
    async def agent(prompt, variables):
        params = {"name": "reply", "arguments": {"text": "Paris"}}
        async with httpx.AsyncClient() as http:
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            await http.post(variables["ROLLYARD_MCP_URL"], json=message)
        await asyncio.sleep(600)

    monkeypatch.setattr(programs, "CLOSING_SECONDS", 0.1)
    report, _, _ = played(agent)
    assert (report.mean_return, report.warnings) == (1, {"did_not_exit": 1})


def test_another_episodes_token_is_refused_and_no_token_is_stored():
    report, episode, server = played(plain("steals"), seeds=[0, 1])
    assert ([*report.failures], report.mean_return, server.count) == (["wrong_token"], 1, 1)
    assert episode.program_log == "thinking [hidden]\n"


def test_a_token_dies_with_its_episode():
    earlier = []

    def agent(prompt, variables):
        earlier.append(variables)
        body = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
        headers = {"Authorization": f"Bearer {earlier[0]['OPENAI_API_KEY']}"}
        return httpx.post(
            f"{earlier[0]['OPENAI_BASE_URL']}/chat/completions", json=body, headers=headers
        ).status_code

    report, _, server = played(agent, seeds=[0, 1], parallel=1)
    said = [Store().episode(each.id).turns[0].decision.reply for each in report.results()]
    assert (said, server.count) == (["200", "401"], 1)


def test_programs_die_with_a_command_that_is_killed():
    with ModelServer(HANG) as server:
        flags = ("--model", "m", "--inference-url", server.url, "--count", 2)
        with started("eval", CITY, "--program", plain("hangs"), *flags) as command:
            until(lambda: len([*Path().glob("pids-*")]) == 2)
            time.sleep(0.1)
            command.kill()
            assert gone("pids-0")
            assert gone("pids-1")


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize("stop", ["quota", "budget"])
def test_a_resumed_episode_answers_repeated_requests_from_the_record(api, stop):
    class Judged(City):
        rubric = Rubric(Criterion("kind", "It was kind."))

    refusal = [SPENT] if stop == "quota" else []
    with ModelServer(GOOD, GOOD, *refusal, GOOD) as server:
        choices = {"program": plain("patient"), "seeds": [0], "run_id": "r", "api": api}
        choices |= {
            "judge": Judge("j", inference_url=server.url),
            "price": ["100000/0", "judge=0/0"],
        }
        if refusal:
            with pytest.raises(FatalFault, match="Add credit"):
                evaluate(Judged, server.policy(), **choices)
        else:
            assert evaluate(Judged, server.policy(), max_cost=2, **choices).episodes == 0
        report = evaluate(Judged, server.policy(), **choices)
    assert (report.mean_return, report.cost, server.count) == (1, 3, 4 + len(refusal))


def test_compare_pairs_two_programs_on_one_model():
    for name in ("brief", "patient"):
        played(plain(name), seeds=range(3), price=["100000/0"], run_id=name)
    found = compare("brief", "patient")
    assert (found.returns.pairs, found.cost.difference.value) == (3, 2)
    assert found.changes[0].startswith("program was")
    assert cli_json("compare", "brief", "patient")["cost"]["b"] == 3


def test_an_edited_program_does_not_resume_its_run():
    for text in ("print('Paris')", "print('Rome')"):
        Path("agent.py").write_text(text)
        try:
            evaluate(
                City,
                language_model("m", inference_url="127.0.0.1:1"),
                program=f"{PYTHON} agent.py",
                seeds=[0],
                run_id="r",
            )
        except UsageError as error:
            text = str(error)
    assert "the program's source has changed" in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--policy", "random"), "needs a language model"),
        (("--history", 2), "keeps its own history"),
        (("--ray",), "cannot use --ray"),
        (("--base-url", "http://127.0.0.1:1"), "not on a task app"),
    ],
)
def test_what_a_program_cannot_do_is_refused_by_name(flags, words):
    model = () if "--policy" in flags else ("--model", "m", "--inference-url", "127.0.0.1:1")
    done = cli("eval", GUESS, "--program", "true", *model, *flags)
    assert (done.returncode, words in done.stderr) == (2, True)


def client_of(variables, **options):
    import openai

    where = {"base_url": variables["OPENAI_BASE_URL"], "api_key": variables["OPENAI_API_KEY"]}
    return openai.OpenAI(**where, **options)


def test_a_fallback_answer_during_an_outage_is_not_scored(monkeypatch):
    def agent(prompt, variables):
        with client_of(variables, timeout=0.3, max_retries=0) as client, suppress(Exception):
            client.responses.create(model="m", input=prompt)
        return "I do not know."

    monkeypatch.setattr(programs, "_LAST_CALLS_SECONDS", 0.1)
    assert [*played(agent, error(503, "Down."))[0].failures] == ["request_timeout"]


def test_an_sdks_own_retry_joins_the_call_that_it_gave_up_on():
    async def slowly(body):
        await asyncio.sleep(1)
        return PARIS

    def agent(prompt, variables):
        with client_of(variables, timeout=0.7, max_retries=8) as client:
            return client.responses.create(model="m", input=prompt).output_text

    report, _, server = played(agent, slowly, max_llm_calls=1)
    assert (report.mean_return, server.count) == (1, 1)


def test_calls_that_wait_together_neither_use_up_the_time_nor_count_before_they_are_answered():
    wait = error(429, "Slow down.", {"Retry-After": "2"})
    assert played(plain("fans_out"), wait, PARIS, timeout=1.5)[0].endings == {"done": 1}
    report, _, _ = played(
        plain("fans_out"), error(500, "No."), max_llm_calls=2, settings={"retries": 1}
    )
    assert [*report.failures] == ["server_error"]


def test_at_the_budget_a_programs_calls_in_flight_are_kept():
    async def staggered(body):
        await asyncio.sleep(0.5 * (body["messages"][0]["content"] == "You are B."))
        return numbered(body)

    with ModelServer(staggered) as server:
        choices = {
            "program": plain("branching"),
            "seeds": [0],
            "run_id": "r",
            "price": ["100000/0"],
        }
        assert evaluate(City, server.policy(), max_cost=2, **choices).run.spent == server.count
        assert evaluate(City, server.policy(), **choices).run.spent == server.count == 8


def test_a_refusal_of_the_models_own_broken_call_is_scored():
    with ModelServer(calls(("look", "{"))) as server:
        report = evaluate(Costly, server.policy(), program=plain("sends_it_back"), seeds=[0])
        assert server.violations.pop()
    assert (report.endings, report.mean_return) == ({"unusable_reply": 1}, -5)


def test_the_users_settings_are_put_as_the_model_and_its_api_take_them():
    settings = {"model": "gpt-5.4-mini", "max_tokens": 200}
    _, _, server = played(plain("brief"), settings=settings)
    assert server.requests[0].keys() == {"model", "messages", "max_completion_tokens"}

    def agent(prompt, variables):
        with client_of(variables) as client:
            return client.responses.create(model="m", input=prompt).output_text

    _, _, server = played(
        agent, settings={"api": "responses", "extra_body": {"reasoning_effort": "low"}}
    )
    assert server.requests[0].keys() == {"model", "input", "reasoning"}


def test_neither_a_judges_key_nor_one_in_the_command_is_passed_on_or_stored(monkeypatch):
    class Judged(City):
        rubric = Rubric(Criterion("kind", "It was kind."))

    monkeypatch.setenv("MY_JUDGE", "jk-9d8Fh2Lq7Zx")
    with ModelServer(GOOD) as server:
        judge = Judge("j", inference_url=server.url, api_key="jk-9d8Fh2Lq7Zx")
        command = "SEARCH_KEY=tv-83hd72ks9 printenv MY_JUDGE; echo Paris"
        report = evaluate(Judged, server.policy(), program=command, judge=judge, seeds=[0])
    assert Store().episode(f"{report.run.id}/0").turns[0].decision.reply == "Paris"
    assert report.run.settings.program.startswith("SEARCH_KEY=[hidden] ")


async def cancels_itself(prompt, variables):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("agent", "ending"),
    [
        (cancels_itself, "program_crashed"),
        (lambda prompt, variables: sys.exit(0), "player_stopped"),
    ],
)
def test_a_function_ends_as_a_command_would(agent, ending):
    assert played(agent)[1].result.ending == ending
