"""Policy-gradient training on several devices, with the environment behind `rollyard serve`.

    torchrun --standalone --nproc-per-node 2 outside_trainer.py ENV --model MODEL --out FOLDER

It imports nothing of rollyard's. `play` is the part to take to your own trainer, and `StandIn`
is the part that vLLM replaces.
"""

import argparse
import inspect
import json
import os
import re
import statistics
import threading
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

MAX_IMPORTANCE_WEIGHT = 2.0


class ModelCall(NamedTuple):
    prompt: list[int]
    reply: list[int]
    logprobs: list[float]


class Episode(NamedTuple):
    id: str
    calls: list[ModelCall]
    total_reward: float


def post(url, body, run_id):
    """Return the reply, or the error in its place. Stop at one that would meet every episode."""
    headers = {"Content-Type": "application/json", "X-Run-Id": run_id}
    headers["X-API-Key"] = os.environ["ENVIRONMENT_API_KEY"]
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        with error:
            text = error.read().decode(errors="replace")
        if error.code not in (400, 422, 429) and error.code < 500:
            raise SystemExit(f"{url} answered {error.code}: {text}") from None
        with suppress(ValueError, KeyError, TypeError):
            return json.loads(text)["detail"]["error"]
        return {"code": error.code, "message": text}  # The model server's own, passed on.


def play(args, inference_url, seed):
    """Play one episode, with its model calls through the gateway. Return None if it failed."""
    send, env = partial(post, run_id=args.run_id), f"{args.url}/env/{args.env}"
    policy = {"model": args.model, "inference_url": inference_url}
    session = send(f"{env}/initialize", {"seed": seed, "policy": policy})
    if "env_id" not in session:
        return print(f"Seed {seed} is left out: {session['message']}")
    named = {"env_id": session["env_id"]}
    messages = [
        {"role": "system", "content": session["instructions"]},
        {"role": "user", "content": session["observation"]["text"]},
    ]
    request = {"model": args.model, "messages": messages, "max_tokens": args.max_tokens}
    request |= {"temperature": 1, "top_p": 1, "logprobs": True, "return_token_ids": True}
    if tools := session["tools"]:
        fields = ("name", "description", "parameters")
        functions = [{field: tool[field] for field in fields} for tool in tools]
        request["tools"] = [{"type": "function", "function": each} for each in functions]
        request["parallel_tool_calls"] = False

    calls, done = [], session.get("done")
    while not done:
        completion = send(f"{session['chat_url']}/chat/completions", request)
        if "choices" not in completion:
            break
        [choice] = completion["choices"]
        logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
        calls.append(ModelCall(completion["prompt_token_ids"], choice["token_ids"], logprobs))

        text, tool_calls = choice["message"]["content"] or "", choice["message"].get("tool_calls")
        step = send(f"{env}/step", named | {"action": tool_calls[0]}) if tool_calls else None
        if step and step.get("code") != "unknown_action":
            messages.append({"role": "assistant", "content": text, "tool_calls": tool_calls[:1]})
            answer = {"role": "tool", "tool_call_id": tool_calls[0]["id"]}
        else:
            # This is a plain answer where the environment takes one, and else it costs a turn.
            action = {"tool_name": "reply", "arguments": {"text": text}}
            step = send(f"{env}/step", named | {"action": action})
            messages.append({"role": "assistant", "content": text})
            answer = {"role": "user"}
        if "observation" not in step:
            break
        messages.append(answer | {"content": step["observation"]["text"]})
        done = step["done"]

    # However the loop ended, the server knows whether the episode has a score.
    ending = send(f"{env}/terminate", named)
    if ending["return"] is None:
        return print(f"Seed {seed} is left out: {ending['failure']}")
    return Episode(ending["episode_id"], calls, ending["return"])


def with_advantages(group):
    """Return each model call of a group's scored episodes, with its episode's advantage."""
    returns = [episode.total_reward for episode in group]
    if not returns:
        return []
    mean, spread = statistics.mean(returns), statistics.pstdev(returns) or 1.0
    return [(call, (each.total_reward - mean) / spread) for each in group for call in each.calls]


def logprobs_of(model, call):
    """Return the model's log probability of each token of a reply."""
    tokens = torch.tensor([call.prompt + call.reply], device=model.device)
    logits = model(tokens[:, :-1], logits_to_keep=len(call.reply), use_cache=False).logits[0]
    return logits.log_softmax(-1).gather(1, tokens[0, len(call.prompt) :, None])[:, 0]


def summed(numbers, device):
    """Return each number's sum over the ranks."""
    dist.all_reduce(totals := torch.tensor(numbers, dtype=torch.float64, device=device))
    return totals.tolist()


def update(model, optimizer, batch):
    """Take one step on the mean loss of all ranks' sampled tokens."""
    [tokens] = summed([sum(len(call.reply) for call, _ in batch)], model.device)
    for weights in model.parameters():
        weights.grad = torch.zeros_like(weights)
    for call, advantage in batch:
        logprobs = logprobs_of(model, call)
        # It is 1, but for rounding, unless the sampler's weights or precision differ from these.
        importance = (logprobs.detach() - logprobs.new_tensor(call.logprobs)).exp()
        importance = importance.clamp(max=MAX_IMPORTANCE_WEIGHT)
        (-(advantage * importance * logprobs).sum() / tokens).backward()
    # Ranks have different numbers of calls, or none, so DDP's reduction in `backward` would hang.
    for weights in model.parameters():
        dist.all_reduce(weights.grad)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


class StandIn(ThreadingHTTPServer):
    """A stand-in for vLLM, which samples from a rank's own weights at temperature 1."""

    request_queue_size = 1024

    def __init__(self, model, tokenizer):
        super().__init__(("127.0.0.1", 0), Completions)
        self.model, self.tokenizer, self.lock = model, tokenizer, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        ends = model.generation_config.eos_token_id
        self.ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        renamed = "cache" in inspect.signature(model.forward).parameters  # By later transformers.
        self.cache_name = "cache" if renamed else "past_key_values"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @torch.no_grad()
    def sample(self, prompt, max_tokens):
        call, unread, cache = ModelCall(prompt, [], []), prompt, {}
        while len(call.reply) < max_tokens and not self.ends.intersection(call.reply[-1:]):
            tokens = torch.tensor([unread], device=self.model.device)
            output = self.model(tokens, use_cache=True, logits_to_keep=1, **cache)
            logprobs = output.logits[0, -1].log_softmax(-1)
            token = torch.multinomial(logprobs.exp(), 1).item()
            call.reply.append(token)
            call.logprobs.append(logprobs[token].item())
            unread, cache = [token], {self.cache_name: output[self.cache_name]}
        return call

    def complete(self, request):
        for message in request["messages"]:
            for each in message.get("tool_calls", ()):  # Chat templates take arguments as objects.
                each["function"]["arguments"] = json.loads(each["function"]["arguments"])
        prompt = self.tokenizer.apply_chat_template(
            request["messages"], request.get("tools"), add_generation_prompt=True, return_dict=False
        )
        _, reply, logprobs = self.sample(prompt, request["max_tokens"])
        stopped = reply[-1] in self.ends
        choice = {
            "index": 0,
            "message": message_from(self.tokenizer.decode(reply[:-1] if stopped else reply)),
            "finish_reason": "stop" if stopped else "length",
            "token_ids": reply,
            "logprobs": {
                "content": [
                    {"token": self.tokenizer.decode([token]), "logprob": logprob}
                    for token, logprob in zip(reply, logprobs, strict=True)
                ]
            },
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(reply)}
        return {"choices": [choice], "prompt_token_ids": prompt, "usage": usage}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            body = json.dumps(self.server.complete(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def message_from(text):
    """Return a reply as a message, with its first tool call if that is written as Qwen's are."""
    if found := re.search(r"<tool_call>(.*?)</tool_call>", text, re.S):
        with suppress(ValueError, KeyError, TypeError):
            written = json.loads(found[1])
            function = {"name": written["name"], "arguments": json.dumps(written["arguments"])}
            call = {"id": uuid.uuid4().hex, "type": "function", "function": function}
            return {"role": "assistant", "content": text[: found.start()], "tool_calls": [call]}
    return {"role": "assistant", "content": text}


def train(args):
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(device)
    optimizer = torch.optim.Adam(model.parameters(), args.learning_rate)
    torch.manual_seed(rank)

    sampler = StandIn(model, tokenizer)
    with ThreadPoolExecutor(args.group_size) as threads:
        for step in range(args.steps):
            seeds = [step * ranks + rank] * args.group_size
            group = [*filter(None, threads.map(partial(play, args, sampler.url), seeds))]
            scored, total = summed([len(group), sum(each.total_reward for each in group)], device)
            if not scored:
                raise SystemExit(f"Every episode of step {step} failed.")
            update(model, optimizer, with_advantages(group))
            if rank == 0:
                failed = ranks * args.group_size - int(scored)
                print(f"step {step}: return {total / scored:.3f}, {failed} failed", flush=True)

    if rank == 0:
        model.save_pretrained(args.out)
        tokenizer.save_pretrained(args.out)
    dist.destroy_process_group()
    return model


def arguments(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("env", help="a served environment")
    add("--model", required=True, help="a name on the Hugging Face Hub, or a folder")
    add("--out", required=True, help="the folder for the trained model")
    add("--url", default="http://127.0.0.1:8000", help="the address of `rollyard serve`")
    add("--run-id", default="outside", help="the run that the server keeps the episodes in")
    add("--steps", type=int, default=100, help="updates, each on one group from every rank")
    add("--group-size", type=int, default=8, help="episodes of one seed")
    add("--max-tokens", type=int, default=256, help="the most tokens in a reply")
    add("--learning-rate", type=float, default=1e-6)
    args = parser.parse_args(argv)
    if "ENVIRONMENT_API_KEY" not in os.environ:
        parser.error("set ENVIRONMENT_API_KEY to the key of `rollyard serve`")
    return args


if __name__ == "__main__":
    train(arguments())
