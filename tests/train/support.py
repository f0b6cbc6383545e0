from pathlib import Path

from rollyard import Store

TINY = {"envs": 4, "rollout": 16, "batch": 32, "eval_episodes": 2, "width": 16, "lstm": 8}
BRIEF = TINY | {"steps": 192, "max_steps": 12}


def own(name):
    return f"gym:tests.train.worlds:{name}-v0"


def training(recipe, parent=None, **changes):
    # Imported here, as every worker collects every test file, and torch is slow to load.
    import torch

    from rollyard.policies.network.checkpoint import Checkpoint
    from rollyard.train.rl.recipe_loader import members_of
    from rollyard.train.rl.training import Training

    torch.set_num_threads(1)
    members, device = members_of(recipe, changes), torch.device("cpu")
    start = parent and Checkpoint.find(parent)
    return Training(name=recipe, members=members, store=Store(), device=device, parent=start)


def train(recipe, out="out", parent=None, **changes):
    return training(recipe, parent, **changes).run(Path(out))


def final(report, figure="return"):
    return report["members"][0]["evaluations"][-1]["figures"][figure]["value"]


def weights(folder):
    return (
        sorted(Path(folder).glob("*/checkpoint-*"))[-1].joinpath("weights.safetensors").read_bytes()
    )


def flags(changes):
    return [f"--set={name}={value}" for name, value in changes.items()]
