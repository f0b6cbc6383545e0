"""What GRPO teaches a pretrained model on Helpdesk, beside the same training on shuffled rewards.

It runs the commands of docs/finetuning.md in the current folder, and draws the curves. If it is
stopped, it goes on from there when it is run again.
"""

import argparse
import random
import shlex
import time
from pathlib import Path
from unittest.mock import patch

from rollyard import compare
from rollyard.cli.app import app
from rollyard.store.training_log import read_training
from rollyard.train.curves import curves_svg

ENV = shlex.quote(str(Path(__file__).resolve().parents[1] / "examples/finetune/helpdesk.py"))
AT_ONCE = "--trl gradient_accumulation_steps=1 --trl activation_checkpointing=false"
GRPO = (
    "--eval-every 5 --trl per_device_train_batch_size=144 --trl num_generations=24 "
    "--trl shuffle_dataset=false --trl max_completion_length=32 --trl learning_rate=1.5e-4 "
    "--trl adam_beta1=0.5"
)


def rollyard(command: str) -> None:
    print(f"\n$ rollyard {command}", flush=True)
    if status := app(shlex.split(command), standalone_mode=False):
        raise SystemExit(status)


def shuffled(episode_return: list[float], trainer_state: object, **others: object) -> list[float]:
    """Return a batch's rewards, dealt out among its episodes at random."""
    return random.Random(trainer_state.global_step).sample(episode_return, len(episode_return))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shown", type=int, default=30, help="episodes for sft")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--unseen", type=int, default=100, help="episodes for compare")
    parser.add_argument("--seed", type=int, default=0, help="of the training")
    args, began = parser.parse_args(), time.monotonic()
    settings = f"{AT_ONCE} --trl seed={args.seed}"

    def evaluate(name: str) -> None:
        unseen = f"--seed 20000 --count {args.unseen} --max-tokens 32"
        rollyard(f"eval {ENV} --policy hf:{name} {unseen} --run-id {name}")

    def train(name: str) -> None:
        given = f"--model taught --out {name} --steps {args.steps}"
        rollyard(f"finetune grpo {ENV} {given} {GRPO} {settings}")
        evaluate(name)
        rollyard(f"compare taught {name}")

    rollyard(f"eval {ENV} --policy novice --count {args.shown} --run-id shown")
    given = f"--top 1 --model {shlex.quote(args.model)} --out taught --trl learning_rate=5e-4"
    rollyard(f"finetune sft shown {given} {settings}")
    evaluate("taught")
    train("improved")
    minutes = (time.monotonic() - began) / 60
    with patch("rollyard.train.llm.groups.episode_return", shuffled):
        train("shuffled")

    curves = {}
    print(f"\nup to the first comparison: {minutes:.1f} minutes (at most 60)")
    for name, label in (("improved", "GRPO"), ("shuffled", "shuffled rewards")):
        [trial] = read_training(Path(name))["members"]
        held_out = [(e["steps"], e["figures"]["return"]["value"]) for e in trial["evaluations"]]
        curves |= {f"{label}, training": trial["curves"]["return"], f"{label}, held out": held_out}
        found = compare("taught", name).returns
        low, high = found.difference.ci95
        warnings = sum("warning" in each for each in trial["evaluations"])
        print(
            f"{label}: from {found.a:.2f} to {found.b:.2f}, a gain of {found.difference.value:.2f} "
            f"({low:.2f} to {high:.2f}); {trial['seconds'] / 60:.1f} minutes; {warnings} warnings"
        )
    Path("helpdesk.svg").write_text(curves_svg(curves))


if __name__ == "__main__":
    main()
