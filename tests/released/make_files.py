"""Makes small files of each stored format, for later versions to open.

`python -m tests.released.make_files` adds a folder for this version. One that was released is never
made again: a format that changes needs a migration that opens it.
"""

import json
import os
import shutil
from pathlib import Path

import httpx

import rollyard
from rollyard import Store, evaluate, language_model
from rollyard.cloud.train.job_handle import JobHandle
from tests.model_server import ModelServer, calls
from tests.support import cli
from tests.train.llm.support import PAIR, finetune, own, tiny_model
from tests.train.support import TINY, train

ENVS = "tests.released.envs"
MAIL = {
    "message_id": "<1@example.com>",
    "subject": "Lunch",
    "from": "ann@example.com",
    "to": ["bob@example.com"],
    "date": "2001-03-05T12:00:00Z",
    "body": "We meet at the harbour.",
}
QUESTION = {
    "id": "where",
    "question": "Where do we meet?",
    "answer": "the harbour",
    "message_ids": [MAIL["message_id"]],
    "inbox_address": "bob@example.com",
    "query_date": "2001-04-01",
}
MOVES = {
    "crafter": lambda env: env.interact(["move_left", "do"]),
    "terrarium": lambda env: env.act("explore", ticks=3),
    "emerald": lambda env: env.emerald_macro("step_up"),
}
OPTIONS = {"emerald": {"scenario": "practice"}}
RECIPE = TINY | {"envs": 1, "width": 2, "lstm": 2, "layers": 1, "steps": 32, "max_steps": 12}


def main():
    folder = Path(__file__).with_name(rollyard.__version__)
    folder.mkdir()
    os.chdir(folder)
    expected = {}

    store = Store("store")
    evaluate("crafter", "scripted", seeds="0-1", max_turns=3, run_id="scripted", store=store)
    with ModelServer(calls(("interact", {"actions": ["do"]}))) as server:
        model = language_model("any", inference_url=server.url)
        seeing = {"options": {"image": True}, "max_turns": 2}
        evaluate("crafter", model, seeds=[0], run_id="model", store=store, **seeing)
        speaking = {"program": asking_twice, "seeds": [0], "max_turns": 1}
        evaluate("crafter", model, run_id="program", store=store, **speaking)
    evaluate(f"{ENVS}:Bids", "scripted", seeds=[0], run_id="agents", store=store)
    evaluate(f"{ENVS}:Copying", "scripted", seeds=[0], run_id="workspace", store=store)
    rollyard.export("model", "archive", "model.archive", store=store)
    expected["episodes"] = {
        run.id: [told(store.episode(each.id)) for each in store.results(run.id)]
        for run in store.runs()
    }
    store.close()

    train("terrarium", "training", **RECIPE)
    for name in ("report.md", "report.json", "curves.svg", ".lock"):
        Path("training", name).unlink()
    shutil.rmtree(sorted(Path("training/seed0").glob("checkpoint-*"))[0])
    expected["moves"] = moves_of("training")
    make_lessons_and_ticket(JobHandle)
    make_finetuning()
    shutil.rmtree(".rollyard")

    for name, move in MOVES.items():
        env = rollyard.make(name, **OPTIONS.get(name, {}))
        env.reset(0)
        move(env)
        Path(f"{name}.snapshot").write_bytes(env.snapshot())
        expected[name] = move(env).observation.text
        env.close()

    Path("mail.jsonl").write_text(json.dumps(MAIL))
    assert not cli("index-mail", "mail.jsonl", "--out", "mail.index").returncode
    Path("mail.jsonl").unlink()
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def make_lessons_and_ticket(ticket):
    options = {"curriculum": True, "lessons": "lessons.json"}
    evaluate("forge", "improving_coder", seeds=[0], options=options)
    ticket("folder", "settings", "ap-1", "fc-1").write(Path())


def make_finetuning():
    """Keep a fine-tuning's own files. Its weights and checkpoints are in transformers' formats."""
    given = ("--model", tiny_model("model", letters="XYZ"), "--steps", 2, "--eval-count", 2)
    finetune("grpo", own("Echo"), *given, "--out", "whole", **PAIR)
    Path("finetuning/grpo").mkdir(parents=True)
    for name in ("training.json", "grpo/events.jsonl"):
        Path("whole", name).rename(Path("finetuning", name))
    for name in ("whole", "model"):
        shutil.rmtree(name)


def asking_twice(prompt, variables):
    headers = {"Authorization": f"Bearer {variables['OPENAI_API_KEY']}"}
    for text in ("Plan.", "Act."):
        body = {"model": "any", "messages": [{"role": "user", "content": text}]}
        url = f"{variables['OPENAI_BASE_URL']}/chat/completions"
        httpx.post(url, json=body, headers=headers, trust_env=False).raise_for_status()


def told(episode):
    turns = [
        [[call.arguments for call in turn.decision.calls], [s.observation.text for s in turn.steps]]
        for turn in episode.turns
    ]
    sent = json.dumps([each.request["messages"] for each in episode.exchanges])
    return [episode.result.total_reward, turns, sent.count("data:image/png;base64,i"), len(sent)]


def moves_of(checkpoint):
    report = evaluate("terrarium", str(checkpoint), seeds=[0], max_turns=8, trials=False)
    turns = Store().episode(report.best_episode).turns
    return [call.arguments for turn in turns for call in turn.decision.calls]


if __name__ == "__main__":
    main()
