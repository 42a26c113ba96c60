"""Pretrain a blank model on the corpus, with the loss on the solutions alone."""

import time
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from zerorl.algorithms.checkpoint import DAMAGE
from zerorl.errors import DivergedError, ZerorlError
from zerorl.methods.testbed.corpus import Page
from zerorl.methods.testbed.muon import Muon
from zerorl.methods.testbed.spec import PretrainSpec
from zerorl.policy.hardware import choose_hardware
from zerorl.policy.model import Policy, full_disk_as_oserror
from zerorl.policy.pretrained import load_config, load_tokenizer
from zerorl.records import Turn
from zerorl.system.files import replacing
from zerorl.system.integrity import is_intact_archive
from zerorl.system.progress import bar, say, show_step

CHECKPOINT_EVERY = 100
PASS_TOKENS = 4096


def train(spec: PretrainSpec, blank: Path, checkpoint: Path, device: str) -> tuple[Policy, list[dict[str, float]]]:
    """The trained model, and a row of figures for each checkpoint. It goes on from `checkpoint`, if that exists."""
    with torch.random.fork_rng([]):
        torch.manual_seed(spec.seed)
        model = AutoModelForCausalLM.from_config(load_config(str(blank)))
    hardware = choose_hardware(device, "float32")
    policy = Policy(model.to(hardware.device), load_tokenizer(str(blank)), hardware)
    weights = policy.trainable()
    matrices = {name: weight for name, weight in weights.items() if name.endswith("proj.weight")}
    others = [weight for name, weight in weights.items() if name not in matrices]
    optimizers = [Muon(list(matrices.values()), 0.0), torch.optim.Adam(others, 0.0, (0.9, 0.99), fused=True)]
    log = _load(checkpoint, [model, *optimizers])

    done, losses, start = int(log[-1]["step"]) if log else 0, [], time.perf_counter()
    with bar("Pretraining", spec.steps, done, leave=True) as progress:
        for step in range(done + 1, spec.steps + 1):
            turns = [turn for page in spec.text.pages(spec, step) for turn in _turns(page, policy)]
            losses.append(_backward(policy, turns))
            if not torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).isfinite():
                raise DivergedError(f"Pretraining diverged at step {step}. Lower pretrain.learning_rate.")
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = spec.learning_rate * _schedule(step, spec.steps)
                optimizer.step()
                optimizer.zero_grad()
            if step % CHECKPOINT_EVERY == 0 or step == spec.steps:
                log.append({"step": step, "loss": fmean(losses), "seconds": time.perf_counter() - start})
                with replacing(checkpoint) as partial, full_disk_as_oserror():
                    torch.save([log, [part.state_dict() for part in (model, *optimizers)]], partial)
                show_step(progress, "Pretraining", step, f"loss {log[-1]['loss']:.3f}")
                losses, start = [], time.perf_counter()
    return policy, log


def _schedule(step: int, steps: int) -> float:
    """The rate rises over the first 3% of the steps, and falls along a line over the second half."""
    return min(step / (0.03 * steps), 1.0, 2 * (steps + 1 - step) / steps)


def _turns(page: Page, policy: Policy) -> list[Turn]:
    """Each turn goes on from the one before, so a pack holds the page once."""
    turns, before = [], list[int]()
    for pair in page:
        prompt, response = policy.tokenizer(list(pair)).input_ids
        turns.append(Turn(before + prompt, response, "", "end_token", 0.0))
        before = before + prompt + response
    return turns


def _backward(policy: Policy, turns: list[Turn]) -> float:
    tokens, total = sum(len(turn.ids) for turn in turns), 0.0
    for pack in policy.pack(turns, PASS_TOKENS):
        (loss := -policy.logprobs(pack)[0].sum() / tokens).backward()
        total += loss.item()
    return total


def _load(checkpoint: Path, parts: list[Any]) -> list[dict[str, float]]:
    if not checkpoint.exists():
        return []
    try:
        if not is_intact_archive(checkpoint):
            raise ValueError("a checksum is wrong")
        log, states = torch.load(checkpoint, map_location="cpu", weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    except DAMAGE as error:
        raise ZerorlError(f"{checkpoint} is damaged. Delete it to pretrain from step 1.") from error
    say(f"Pretraining resumes after step {log[-1]['step']}.")
    return log
