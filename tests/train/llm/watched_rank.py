"""One rank of the outside trainer, which writes down what it sampled and what it trained on."""

import json
import os
from pathlib import Path

import outside_trainer as trainer
from safetensors.torch import save_file

sampled, scored, trained = [], [], []


def watch(owner, name, note):
    function = getattr(owner, name)

    def watched(*args):
        note(value := function(*args), *args)
        return value

    setattr(owner, name, watched)


watch(trainer.StandIn, "sample", lambda call, *_: sampled.append(call))
watch(trainer, "with_advantages", lambda batch, group: scored.append((group, batch)))
watch(trainer, "logprobs_of", lambda logprobs, _, call: trained.append((call, logprobs.tolist())))
model, rank = trainer.train(trainer.arguments()), os.environ["RANK"]
save_file(model.state_dict(), f"{rank}.safetensors")
Path(f"{rank}.json").write_text(
    json.dumps({"sampled": sampled, "scored": scored, "trained": trained})
)
