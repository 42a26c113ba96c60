"""A stand-in for `vllm serve` with the routes that zerorl uses. It samples with transformers."""

import argparse
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser()
for option in ("command", "model", "--uds", "--port", "--logprobs-mode"):
    parser.add_argument(option)
given, _ = parser.parse_known_args()
model, tokenizer = AutoModelForCausalLM.from_pretrained(given.model), AutoTokenizer.from_pretrained(given.model)
names = dict(model.named_parameters()).keys()
model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # vLLM's CPU backend keeps a tied head apart.
lock, asleep = threading.Lock(), set()


def sample(asked, index):
    ids, logprobs, generator = [], [], torch.Generator().manual_seed(asked["seed"] + index)
    while len(ids) < asked["max_tokens"]:
        raw = model(torch.tensor([asked["prompt"] + ids])).logits[0, -1]
        logits = raw.clone()
        for token, bias in asked["logit_bias"].items():
            logits[int(token)] += bias
        logp = (logits / asked["temperature"]).log_softmax(-1)
        ids.append(torch.multinomial(logp.exp(), 1, generator=generator).item())
        logprobs.append((logp if given.logprobs_mode else raw.log_softmax(-1))[ids[-1]].item())
        if ids[-1] in asked["stop_token_ids"] or any(stop in tokenizer.decode(ids) for stop in asked["stop"]):
            break
    return {"index": index, "token_ids": ids, "logprobs": {"token_logprobs": logprobs}}


@torch.no_grad()
def answer(path, asked):
    if path == "/sleep?level=2":
        asleep.update(("weights", "kv_cache"))
        for weight in model.parameters():
            weight.zero_()
    elif path.startswith("/wake_up?tags="):
        asleep.remove(path.partition("=")[2])
    elif path == "/collective_rpc":
        assert "weights" not in asleep
        weights = load_file(Path(asked["kwargs"]["weights_path"], "model.safetensors"))
        assert weights.keys() == names
        model.load_state_dict(weights, strict=False)
    elif path == "/v1/completions":
        assert not asleep
        return {"choices": [sample(asked, index) for index in range(asked["n"])]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with lock:
            reply = json.dumps(answer(self.path, asked))
        self.do_GET()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


kind, address = (socketserver.ThreadingUnixStreamServer, given.uds) if given.uds else (ThreadingHTTPServer, None)
kind.request_queue_size = 512
kind(address or ("127.0.0.1", int(given.port)), Handler).serve_forever()
