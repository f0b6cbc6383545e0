"""SmolLM2-135M-Instruct plays whole episodes, in this process and behind real servers."""

import pytest

import rollyard
from rollyard import Env, Step, tool
from rollyard.core.errors import FatalFault
from tests.models.real_model import llama_server, one_thread, smol_folder, transformers_serve  # noqa: F401
from tests.support import GUESS, cli_json

pytestmark = pytest.mark.usefixtures("one_thread")


class Capital(Env):
    """Answer in one sentence."""

    def reset(self, seed: int) -> str:
        country, self.city = [("France", "Paris"), ("the Italian Republic", "Rome")][seed]
        return f"What is the capital of {country}?"

    def reply(self, text: str) -> Step:
        return Step("Thank you.", reward=self.city in text, done=True)


class Bell(Env):
    """Ring the bell."""

    def reset(self, seed: int) -> str:
        return 'Copy this JSON:\n{"name": "ring", "arguments": {}}'

    @tool
    def ring(self) -> Step:
        """Ring the bell."""
        return Step("It rings.", reward=1, done=True)


class Novel(Capital):
    """Answer in one sentence."""

    def reset(self, seed: int) -> str:
        return "word " * 9000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with transformers_serve(tmp_path_factory.mktemp("serve") / "log") as url:
        yield url


@pytest.fixture(params=["hf", "served"])
def smol(request):
    if request.param == "hf":
        return rollyard.language_model(f"hf:{smol_folder()}", temperature=0, max_tokens=24)
    url = request.getfixturevalue("server")
    return rollyard.language_model(
        smol_folder(), inference_url=url, tool_style="prompt", temperature=0, max_tokens=24
    )


def test_a_real_model_answers_questions(smol, tmp_path):
    report = rollyard.evaluate(Capital, smol, seeds=[0, 1], store=tmp_path)
    assert (report.failed, report.mean_return) == (0, 1)
    assert report.model.prompt_tokens > report.model.completion_tokens > 0


def test_a_real_model_calls_a_tool(smol, tmp_path):
    report = rollyard.evaluate(Bell, smol, seeds=[0], max_turns=2, store=tmp_path)
    assert (report.failed, report.mean_return, report.usable_turns) == (0, 1, 1)


def test_a_first_prompt_that_overflows_a_real_context_is_not_scored(smol, tmp_path):
    [result] = rollyard.evaluate(Novel, smol, seeds=[0], store=tmp_path).results()
    assert (result.status, result.ending) == ("failed", "prompt_too_long")


def test_a_real_server_takes_function_tools_and_a_correction(server, tmp_path):
    policy = rollyard.language_model(smol_folder(), inference_url=server, max_tokens=2)
    report = rollyard.evaluate(Bell, policy, seeds=[0], max_turns=2, store=tmp_path)
    assert (report.failed, report.turns, report.usable_turns) == (0, 2, 0)


def test_a_real_server_plays_an_episode_through_responses(server, tmp_path):
    settings = {"inference_url": server, "api": "responses", "temperature": 0, "max_tokens": 24}
    policy = rollyard.language_model(smol_folder(), **settings)
    report = rollyard.evaluate(Capital, policy, seeds=[0], store=tmp_path)
    assert (report.failed, report.mean_return) == (0, 1)
    assert report.roles["policy"].output_tokens > 0


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_llama_cpp_plays_episodes_in_each_dialect(llama, api):
    settings = {"inference_url": llama, "api": api, "temperature": 0}
    policy = rollyard.language_model("smol", max_tokens=24, **settings)
    report = rollyard.evaluate(Capital, policy, seeds=[0, 1])
    assert (report.failed, report.mean_return) == (0, 1)
    assert report.model.prompt_tokens > report.model.completion_tokens > 0
    [result] = rollyard.evaluate(Novel, policy, seeds=[0]).results()
    assert result.ending == "prompt_too_long"
    # Function tools, and a history with a call and its result in it.
    rollyard.evaluate(GUESS, "random", seeds=[0], max_turns=2, run_id="begun")
    flags = ("--model", "smol", "--inference-url", llama, "--api", api, "--max-tokens", 8)
    forked = cli_json("fork", "begun/0", "--turn", 1, "--max-turns", 3, *flags)
    assert (forked["failed"], forked["usage"]["policy"]["calls"]) == (0, 2)


def test_llama_cpp_streams_a_long_reply_in_messages(llama):
    settings = {"inference_url": llama, "api": "messages", "temperature": 0, "max_tokens": 30_000}
    report = rollyard.evaluate(Capital, rollyard.language_model("smol", **settings), seeds=[0])
    assert (report.mean_return, report.roles["policy"].unmetered) == (1, 0)


def test_a_model_that_a_real_server_lacks_stops_the_run(server, tmp_path):
    policy = rollyard.language_model("other", inference_url=server)
    with pytest.raises(FatalFault, match="Check the model's name"):
        rollyard.evaluate(Bell, policy, seeds=[0], store=tmp_path)


def test_sampled_episodes_are_the_same_alone_and_in_a_batch(tmp_path):
    policy = rollyard.language_model(f"hf:{smol_folder()}", temperature=1, max_tokens=6)

    def sampled(parallel):
        report = rollyard.evaluate(
            Capital, policy, seeds=[0, 1], repeats=2, parallel=parallel, store=tmp_path
        )
        with rollyard.Store(tmp_path) as store:
            episodes = {
                each.id.partition("/")[2]: store.episode(each.id) for each in report.results()
            }
        return {name: each.turns[0].exchanges[0].response for name, each in episodes.items()}

    assert sampled(1) == sampled(4)
