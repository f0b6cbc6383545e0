"""Tiny models with random weights, small environments, and the command in this process."""

import json
import os
import random
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import ClassVar

from rollyard import Call, Env, Fault, Step, Store, player, tool
from rollyard.cli.app import app
from tests.models.real_model import Later
from tests.support import ROOT

torch, transformers, tokenizers, trl = map(Later, ("torch", "transformers", "tokenizers", "trl"))
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

DEPOT = str(ROOT / "examples" / "finetune" / "depot.py")
PLAIN = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
WITH_TOOLS = (
    "{% for t in tools or [] %}tool {{ t.function.name }}\n{% endfor %}"
    "{% for m in messages %}[{{ m.role }}]"
    # As reasoning models' templates do, it shows the last reply otherwise than earlier ones.
    "{% if m.role == 'assistant' and loop.last %}<think></think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<end>\n{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)
QUICK = {"activation_checkpointing": False, "gradient_accumulation_steps": 1}
PAIR = QUICK | {"num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 6}


def tiny_model(folder, template=PLAIN, letters=None):
    """It reads bytes; or, with `letters`, only those, so that it often says the right thing."""
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {c: n for n, c in enumerate(letters or sorted(bytewise.alphabet()))}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = bytewise(False), tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=16_000,
        initializer_range=0.1,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def trl_flags(settings):
    return [each for name, value in settings.items() for each in ("--trl", f"{name}={value}")]


def finetune(*args, **trl):
    with redirect_stdout(StringIO()) as printed:
        app(["finetune", *map(str, args), *trl_flags(trl), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def trainer_of(model, inputs, **settings):
    usual = {"bf16": False, "save_strategy": "no", "max_steps": 1, "dataloader_pin_memory": False}
    args = trl.GRPOConfig("scratch", disable_tqdm=True, **usual | PAIR | settings)
    return trl.GRPOTrainer(model, args=args, **inputs)


def trained_on(monkeypatch, cls):
    """Each batch that reaches the loss."""
    batches, real = [], cls.compute_loss

    def compute_loss(self, model, inputs, *others, **named):
        batches.append(inputs)
        return real(self, model, inputs, *others, **named)

    monkeypatch.setattr(cls, "compute_loss", compute_loss)
    return batches


def episodes_of(run_id):
    store = Store()
    return [store.episode(result.id) for result in store.results(run_id)]


def sampled(episode):
    return [each.response["choices"][0]["token_ids"] for each in episode.exchanges]


def game(name):
    return f"tests.train.llm.games:{name}"


def own(name):
    return f"{__name__}:{name}"


class Echo(Env):
    """Say it back."""

    isolation = "inline"
    max_turns = 3

    def reset(self, seed):
        self.rng = random.Random(seed)
        return self._next()

    def reply(self, text):
        right = text == self.letter
        return Step(self._next(), reward=right)

    def _next(self):
        self.letter = self.rng.choice("XYZ")
        return self.letter

    @player
    def scripted(self, observation, rng):
        while True:
            observation = yield observation.text


class Brittle(Echo):
    """A reply of X breaks it. Its first `outages` episodes meet a fault that passes."""

    resets: ClassVar[list[int]] = []

    def __init__(self, outages: int = 0):
        self.outages = outages

    def reset(self, seed):
        self.resets.append(seed)
        if len(self.resets) <= self.outages:
            raise Fault("outage", "the service is down.")
        return super().reset(seed)

    def reply(self, text):
        return Step("Y", reward=1 / (text != "X") + (text == "Y"), done=True)


class Wordy(Env):
    """Say go."""

    isolation = "inline"

    def reset(self, seed):
        return "Blah. " * 100 * (seed % 2)

    @tool
    def go(self) -> Step:
        return Step("Gone.", done=True)

    @player
    def scripted(self, observation, rng):
        yield Call("stay")
        yield Call("go")


def weights_of(folder):
    return (Path(folder) / "model.safetensors").read_bytes()
