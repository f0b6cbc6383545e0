"""GRPO with seats and programs, its gradient, and its warning of reward hacking."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import rollyard
from rollyard import Store, UsageError, compare, evaluate, language_model
from rollyard.cli.finetune_output import print_finetuning
from rollyard.exports.tokens import token_samples
from rollyard.store.training_log import read_training
from tests.models import test_local
from tests.models.real_model import Later, one_thread  # noqa: F401
from tests.support import cli
from tests.train.llm.games import PILES
from tests.train.llm.support import (
    PAIR,
    QUICK,
    episodes_of,
    finetune,
    game,
    own,
    tiny_model,
    torch,
    trainer_of,
    transformers,
    trl,
    trl_flags,
)

loading, tree_trainer = (
    Later("rollyard.models.local.loading"),
    Later("rollyard.train.llm.tree_trainer"),
)
pytestmark = pytest.mark.usefixtures("one_thread", "frozen_heap")

PROGRAM = f"{sys.executable} -S {Path(__file__).with_name('asking_twice.py')}"
LEARNING = QUICK | {
    "per_device_train_batch_size": 32,
    "max_completion_length": 1,
    "learning_rate": 3e-3,
}


def policy_gradient(model, episodes, group):
    """The gradient of GRPO's objective, with one plain pass for each stored branch."""
    returns = torch.tensor([each.result.total_reward for each in episodes]).view(-1, group)
    advantages = (returns - returns.mean(1, True)) / (returns.std(1, keepdim=True) + 1e-4)
    assert advantages.any()
    objective, count = 0, 0
    for episode, advantage in zip(episodes, advantages.flatten(), strict=True):
        for sample in token_samples(episode, "policy"):
            tokens, mask = torch.tensor(sample["input_ids"]), torch.tensor(sample["mask"])
            logprobs = model(tokens[None]).logits[0, :-1].log_softmax(-1)
            objective += advantage * (logprobs.gather(1, tokens[1:, None])[:, 0] * mask[1:]).sum()
            count += mask.sum()
    return torch.autograd.grad(objective / count, [*model.parameters()])


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        (own("Echo"), []),
        (game("Sticks"), []),
        (game("Sticks"), ["--role", "first=timid"]),
        (game("Counted"), ["--program", PROGRAM, "--seeds", "1,3"]),
    ],
    ids=["one agent", "self-play", "a seat", "a program"],
)
def test_an_update_is_the_policy_gradient_of_the_stored_episodes(tmp_path, env, flags):
    start = tiny_model(tmp_path / "start", letters=f"XYZ{PILES}")
    sgd = {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "bf16": False, "seed": 1}
    sizes = {"num_generations": 4, "per_device_train_batch_size": 6, "max_completion_length": 1}
    given = (env, *flags, "--model", start, "--out", "out", "--steps", 1, "--no-lora")
    played, real = [], Store.add

    def add(self, attempts):
        played.extend(sorted(attempts, key=lambda each: each.result.repeat))
        real(self, attempts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "add", add)
        report = finetune("grpo", *given, **sgd | sizes, gradient_accumulation_steps=2)
    episodes = [Store().episode(each.result.id) for each in played]
    before, after = map(transformers.AutoModelForCausalLM.from_pretrained, (start, "out"))
    gradients = policy_gradient(before, episodes, group=4)
    for old, new, gradient in zip(before.parameters(), after.parameters(), gradients, strict=True):
        assert torch.allclose(new - old, gradient, atol=1e-4)
    if "--program" in flags:
        assert {len([*token_samples(each, "policy")]) for each in episodes} == {2}
    if "--role" in flags:
        assert {(e.result.agent, e.turns[0].decision.reply) for e in episodes} == {("second", "X")}
    assert cli("replay", report["run_id"]).returncode == 0


@pytest.mark.parametrize(
    ("kind", "longest"),
    [("llama", 400), ("gpt2", 400), ("qwen3", 400), ("gemma3_text", 16), ("lfm2", 0)],
)
def test_a_tree_gives_the_logprobs_of_each_row_in_fewer_tokens(tmp_path, kind, longest):
    folder = test_local.tiny_model(tmp_path / "model", kind=kind)
    weights, sizes = loading.LoadedModel.load(folder, dtype=torch.float32), []
    args = trl.GRPOConfig("scratch", bf16=False, temperature=0.7, disable_dropout=True, **PAIR)
    trainer = tree_trainer.TreeTrainer(weights, args=args, **rollyard.grpo_inputs(own("Echo")))
    assert trainer._longest_in_tree == longest
    rows = [
        [1, 2, 3, 4, 5, 6, 7],
        [1, 2, 3, 4, 5, 8, 0],
        [0, 1, 2, 3, 4, 5, 6],
        [0, 0, 1, 2, 3, 9, 0],
    ]
    tokens = torch.tensor(rows, device=weights.model.device)
    weights.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: sizes.append(given[0].numel())
    )
    logprobs, entropies, _ = trainer._get_per_token_logps_and_entropies(
        trainer.model, tokens, (tokens > 0).long(), 3, compute_entropy=True
    )
    assert sizes == [8 if longest else 28]
    for row, found, entropy in zip(tokens, logprobs, entropies, strict=True):
        real, scored = row[row > 0], row[-3:] > 0
        plain = (weights.model(real[None]).logits[0, :-1] / 0.7).log_softmax(-1)[-scored.sum() :]
        expected = plain.gather(1, row[-3:][scored, None])[:, 0]
        assert torch.allclose(found[scored], expected, atol=1e-3)
        assert torch.allclose(entropy[scored], -(plain * plain.exp()).sum(1), atol=1e-3)
        assert not found[~scored].any()


@pytest.mark.parametrize("lora", [[], ["--no-lora"]])
def test_a_reference_model_and_a_batch_that_serves_two_steps_go_through_the_tree(
    model, monkeypatch, lora
):
    def trained(out):
        given = (game("Counted"), "--model", model, "--seeds", 1, "--steps", 2, *lora)
        sizes = PAIR | {
            "per_device_train_batch_size": 4,
            "bf16": False,
            "activation_checkpointing": True,
        }
        finetune(
            "grpo",
            *given,
            "--out",
            out,
            **sizes,
            beta=0.5,
            num_iterations=2,
            optim="sgd",
            learning_rate=0.1,
        )
        return (
            transformers.AutoModelForCausalLM.from_pretrained(out)
            .model.layers[0]
            .mlp.up_proj.weight
        )

    with_tree = trained("tree")
    monkeypatch.setattr("rollyard.train.llm.tree_trainer._MOST_TOKENS", 0)
    assert torch.allclose(with_tree, trained("plain"), atol=1e-5)


def test_filling_the_other_seats_context_does_not_make_it_leave(gamer):
    inputs = rollyard.grpo_inputs(game("Shouting"), max_length=40, run_id="it")
    trainer = trainer_of(gamer, inputs, max_completion_length=1)
    letter = torch.tensor([trainer.processing_class.convert_tokens_to_ids("Y")])
    trainer.model.lm_head.register_forward_hook(lambda _, __, out: out.index_fill(-1, letter, 99))
    inputs["rollout_func"](["seed 0 as first", "seed 0 as second"], trainer)
    untrained, trained = sorted((each.result for each in episodes_of("it")), key=lambda r: r.agent)
    assert (untrained.ending, untrained.agents["second"].turns) == ("max_turns", 4)
    assert not untrained.unusable
    assert (trained.ending, trained.agents["second"].turns) == ("context_overflow", 2)


def test_a_training_return_that_only_wavers_is_no_rise():
    from rollyard.train.llm.reward_hacking import _rise

    assert _rise([0.1, 0.5, 0.0, 0.6, 0.2, 0.4, 0.1, 0.7]) is None
    assert _rise([0, 0, 0.25, 0.5, 0.5, 0.75, 1, 1]) == (0, 1)


def test_self_play_trains_both_seats_and_beats_its_own_start(gamer):
    given = (game("Sticks"), "--model", gamer, "--out", "out", "--no-lora", "--eval-count", 150)
    report = finetune("grpo", *given, "--steps", 40, **LEARNING | {"learning_rate": 1e-2})
    assert {each.agent for each in Store().results(report["run_id"])} == {"first", "second"}
    first, last = (each["run_id"] for each in report["evaluations"])
    assert Store().run(last).settings.roles["second"]["policy"] == f"hf:{gamer}"
    start, trained = (language_model(f"hf:{each}", max_tokens=1) for each in (gamer, "out"))
    second = evaluate(
        game("Sticks"), trained, roles={"first": start}, seeds="1000000-1000149", parallel=150
    )
    gains = [compare(first, last).returns, compare(first, second.run.id, agent="second").returns]
    print(*gains, sep="\n")
    assert all(each.difference.ci95[0] > 0 for each in gains)


@pytest.mark.parametrize("loophole", [True, False])
def test_a_hackable_environment_sets_off_the_warning_and_a_sound_one_does_not(
    parrot, loophole, capsys
):
    given = (game("Lenient"), "--set", f"loophole={loophole}", "--model", parrot, "--no-lora")
    held_out = ("--eval-split", "test", "--eval-every", 6, "--eval-count", 48)
    report = finetune("grpo", *given, *held_out, "--out", "out", "--steps", 12, **LEARNING)
    said, first, last = capsys.readouterr().err, report["updates"][0], report["updates"][-1]
    print_finetuning(report, as_json=False)
    printed, [member] = capsys.readouterr().out, read_training(Path("out"))["members"]
    assert last["return"] > first["return"]
    assert ("training return rose" in " ".join(said.split())) == loophole
    assert ("Warning at step" in printed) == loophole
    assert ("warning" in member["evaluations"][-1]) == loophole
    assert "same calls" in printed
    for name in ("unusable", "cut_off", "equal_groups", "same_calls"):
        assert member["curves"][name][-1] == (12, last[name])
    if loophole:
        assert first["same_calls"] < 0.3 < 0.7 < last["same_calls"]


def test_a_steps_shares_are_those_of_its_episodes(parrot):
    sizes = QUICK | {"per_device_train_batch_size": 16, "max_completion_length": 1}
    report = finetune("grpo", own("Echo"), "--model", parrot, "--out", "out", "--steps", 1, **sizes)
    [update], episodes = report["updates"], episodes_of(report["run_id"])
    replies = [[turn.decision.reply for turn in each.turns] for each in episodes]
    empty = sum(each.count(None) for each in replies)
    assert 0 < update["unusable"] == empty / 48
    assert update["cut_off"] == (48 - empty) / 48
    assert update["same_calls"] == max(map(replies.count, replies)) / 16


def test_it_trains_on_the_tasks_that_give_signal(parrot):
    policy = language_model(f"hf:{parrot}", max_tokens=2)
    evaluate(game("Counted"), policy, seeds="0-3", repeats=6, run_id="tried")
    evaluate(game("Counted"), policy, seeds=[0], repeats=2, run_id="flat")
    given = ("--model", parrot, "--out", "out", "--steps", 1, "--signal-from")
    report = finetune(
        "grpo", game("Counted"), *given, "tried", **PAIR | {"per_device_train_batch_size": 32}
    )
    assert {each.seed for each in Store().results(report["run_id"])} == {1, 3}
    for env, more, words in (
        (game("Counted"), ["flat"], "no task of run 'flat' had returns that differ"),
        (game("Counted"), ["tried", "--seeds", 1], "leave out --seeds"),
        (own("Echo"), ["tried"], "is of another environment"),
        (game("Counted"), ["tried", "--set", "paying=0"], "is of another set of options"),
    ):
        with pytest.raises(UsageError, match=words):
            finetune("grpo", env, *given, *more)


def test_tasks_that_give_signal_in_a_run_of_every_split_are_found_in_the_trained_one(parrot):
    policy = language_model(f"hf:{parrot}", max_tokens=2)
    tried = evaluate(game("Mixed"), policy, repeats=6, run_id="all").by_task()
    assert [each.task for each in tried if each.signal] == ["t0", "t3", "t5"]
    evaluate(game("Mixed"), policy, repeats=6, split="test", run_id="test")
    given = ("grpo", game("Mixed"), "--model", parrot, "--out", "out", "--steps", 1)
    with pytest.raises(UsageError, match="Give a run of `eval --split train`"):
        finetune(*given, "--signal-from", "test")
    report = finetune(*given, "--signal-from", "all", **PAIR | {"per_device_train_batch_size": 32})
    assert {each.task_id for each in Store().results(report["run_id"])} == {"t3", "t5"}


def test_a_resume_after_an_edit_keeps_the_evaluations_and_names_both_runs(parrot):
    source = "from tests.train.llm.support import Brittle\nclass Mended(Brittle):\n    'Say Y.'\n"
    sizes = PAIR | {"per_device_train_batch_size": 32, "max_completion_length": 1}
    given = ("grpo", "mended.py:Mended", "--model", parrot, "--out", "out", "--steps")
    Path("mended.py").write_text(source)
    first = finetune(*given, 1, "--eval-count", 24, **sizes)
    assert first["updates"][0]["crashed"] == first["crashed"] / 32 > 0
    assert finetune(*given, 1, **sizes)["evaluations"] == first["evaluations"]

    Path("mended.py").write_text(f"{source}    version = 2\n")
    done = cli("finetune", *given, 2, "--eval-count", 8, *trl_flags(sizes))
    [_, later] = runs = [each.id for each in Store().runs() if not each.planned][::-1]
    assert f"Episodes now go to run {later}" in " ".join(done.stderr.split())
    assert "Its episodes are run {}, and then run {}.".format(*runs) in done.stdout
    assert re.search(r"same calls +crashed\n", done.stdout)
    failed = first["evaluations"][1]["figures"]["failed"]["value"]
    assert re.search(rf"% +{failed:.0f}  {runs[0]}-step-1\n", done.stdout)


def test_a_resume_is_refused_with_what_changed_and_a_remedy_that_exists(parrot):
    shutil.copy(Path(__file__).with_name("asking_twice.py"), "agent.py")
    program = f"{sys.executable} -S agent.py"
    given = ("grpo", own("Echo"), "--model", parrot, "--steps", 1, "--out", "out", "--program")
    run_id = finetune(*given, program, **PAIR)["run_id"]
    evaluate(own("Echo"), "random", seeds=[0], run_id=f"{run_id}-step-1")
    with pytest.raises(UsageError, match=f"or remove it with `rollyard rm {run_id}-step-1`"):
        finetune(*given, program, "--eval-count", 1, **PAIR)
    Path("agent.py").write_text("")
    with pytest.raises(UsageError, match=r"other settings: the program's source has changed\."):
        finetune(*given, program, **PAIR)


def test_a_program_or_a_role_that_makes_no_call_is_named(parrot, caplog):
    given = ("grpo", own("Echo"), "--model", parrot, "--steps", 1, "--out")
    with pytest.raises(UsageError, match="the program called no model"):
        finetune(*given, "a", "--program", "echo X", **PAIR)
    finetune(*given, "b", "--role", f"user=hf:{parrot}", **PAIR)
    assert "The role 'user' made no call" in caplog.text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--role", "first=timid", "--role", "second=timid"], "none is left to train"),
        (["--role", "secnd=timid"], "Did you mean 'second'"),
        (["--program", " "], "must be a command"),
        (["--program", PROGRAM, "--trl", "beta=0.1"], "these settings: beta. Leave"),
        (["--program", PROGRAM, "--trl", "use_adaptive_entropy=true"], "use_adaptive_entropy"),
        (["--program", PROGRAM, "--trl", "num_iterations=2"], "serves several steps"),
        (["--program", PROGRAM, "--trl", "loss_type=grpo"], "export --format tokens"),
    ],
)
def test_players_that_cannot_be_trained_are_refused(gamer, flags, words):
    with pytest.raises(UsageError, match=words):
        finetune("grpo", game("Sticks"), "--model", gamer, "--out", "out", *flags)


def test_ones_own_trainer_takes_roles_and_names_seats_in_its_prompts(gamer):
    inputs = rollyard.grpo_inputs(game("Sticks"), seeds=[4])
    assert inputs["train_dataset"]["prompt"][:2] == ["seed 4 as first", "seed 4 as second"]
    inputs = rollyard.grpo_inputs(game("Sticks"), roles={"second": "timid"}, seeds=[4])
    trainer = trainer_of(gamer, inputs, max_completion_length=1)
    assert {*inputs["rollout_func"](["seed 4"] * 2, trainer)["episode_return"]} <= {-1, 1}
    with pytest.raises(UsageError, match="Choose from: first"):
        inputs["rollout_func"](["seed 4 as second"] * 2, trainer)
