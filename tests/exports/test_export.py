import csv
import json
from pathlib import Path

import pyarrow.parquet
import pytest

from rollyard import Task, Tasks, UsageError, evaluate, export
from tests.model_server import ModelServer, calls, says
from tests.support import Dice, Faulty, cli


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


ROLL = calls(("roll", {"bonus": 1}), content="Here goes.")


@pytest.mark.parametrize(("history", "last_of_each"), [(None, [5]), (2, [2, 3, 4, 5])])
def test_the_fine_tuning_export_is_what_the_server_received_and_sent(history, last_of_each):
    with ModelServer(says("Hmm."), ROLL) as model:
        evaluate(Dice, model.policy(history=history), seeds=[0], run_id="r")
    assert export("r", "sft", "out/sft.jsonl") == len(last_of_each)
    said = ROLL["choices"][0]["message"]
    requests = [model.requests[number] for number in last_of_each]
    assert lines("out/sft.jsonl") == [
        {"messages": [*each["messages"], said], "tools": each["tools"]} for each in requests
    ]


def test_the_datasets_library_loads_a_models_and_a_scripted_players_export(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    with ModelServer(says("Hmm."), ROLL) as model:
        evaluate(Dice, model.policy(), seeds="0-1", run_id="model")
    evaluate("crafter", "scripted", seeds="0-1", max_turns=9, run_id="scripted")
    for run in ("model", "scripted"):
        export(run, "sft", f"{run}.jsonl")
        rows = datasets.load_dataset("json", data_files=f"{run}.jsonl", cache_dir=tmp_path)["train"]
        assert [[m["content"] for m in row["messages"]] for row in rows] == [
            [m["content"] for m in row["messages"]] for row in lines(f"{run}.jsonl")
        ]


def sampled(prompt, reply):
    answer = calls(("roll", {"bonus": 0})) | {"prompt_token_ids": prompt}
    logprobs = {"content": [{"logprob": -token / 10} for token in reply]}
    answer["choices"][0] |= {"token_ids": reply, "logprobs": logprobs}
    return answer


def test_tokens_make_a_new_sample_wherever_the_prefix_breaks():
    with ModelServer(
        sampled([1, 2], [3]), sampled([1, 2, 3, 4], [5, 6]), sampled([1, 9], [7])
    ) as model:
        evaluate(Dice, model.policy(), seeds=[0], max_turns=3, run_id="r")
    export("r", "tokens", "t.jsonl")
    assert [(each["input_ids"], each["mask"], each["logprobs"]) for each in lines("t.jsonl")] == [
        ([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], [0, 0, -0.3, 0, -0.5, -0.6]),
        ([1, 9, 7], [0, 0, 1], [0, 0, -0.7]),
    ]


def test_a_failed_export_leaves_the_old_file_as_it_was():
    with ModelServer(ROLL) as model:
        evaluate(Dice, model.policy(), seeds=[0], run_id="r")
    Path("t.jsonl").write_text("mine")
    with pytest.raises(UsageError, match="return_token_ids"):
        export("r", "tokens", "t.jsonl")
    assert ([each.name for each in Path().glob("*t.jsonl*")], Path("t.jsonl").read_text()) == (
        ["t.jsonl"],
        "mine",
    )


def test_filters_choose_by_return_share_and_achievement():
    results = list(evaluate(Dice, "random", seeds="0-19", run_id="r").results())
    best = sorted(results, key=lambda each: -each.total_reward)

    def seeds(**filters):
        export("r", "jsonl", "e.jsonl", **filters)
        return {each["seed"] for each in lines("e.jsonl")}

    assert seeds(top=0.15) == seeds(min_return=best[2].total_reward) == {r.seed for r in best[:3]}
    assert seeds(achievements=["six"]) == {each.seed for each in results if each.achievements}
    for filters, words in (
        ({"min_return": 99}, "Loosen"),
        ({"achievements": ["sx"]}, "mean 'six'"),
    ):
        with pytest.raises(UsageError, match=words):
            seeds(**filters)


def test_failed_episodes_are_in_tables_and_never_in_training_data():
    evaluate(Faulty, "random", seeds="0-2", options={"how": "raise"}, run_id="r")
    assert "Wrote 2 lines" in cli("export", "r", "--format", "sft", "--out", "s.jsonl").stdout
    export("r", "parquet", "r.parquet")
    assert pyarrow.parquet.read_table("r.parquet")["return"].to_pylist() == [1, None, 1]


def test_text_stays_text_in_csv():
    ids = ["=1+1", "-2+3", "@SUM(A1)", 'a,"b"\nc']

    class Named(Dice):
        tasks = Tasks([Task(id=each) for each in ids])

        def final_reward(self):
            return -100

    evaluate(Named, "random", run_id="r")
    export("r", "csv", "r.csv")
    with Path("r.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["task_id"] for row in rows] == ["'=1+1", "'-2+3", "'@SUM(A1)", ids[3]]
    assert float(rows[0]["return"]) < 0


def test_a_reply_that_was_mended_in_the_history_is_exported_as_it_was_said():
    broken = calls(("roll", '{"bonus": 2,'))
    with ModelServer(broken, ROLL) as model:
        evaluate(Dice, model.policy(), seeds=[0], max_turns=3, run_id="r")
    export("r", "sft", "s.jsonl")
    last = [each["messages"][-1] for each in lines("s.jsonl")]
    assert last == [each["choices"][0]["message"] for each in (broken, ROLL)]
