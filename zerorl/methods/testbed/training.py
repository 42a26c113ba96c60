"""Pretrain a blank model on the corpus, with the loss on the solutions alone.

The architecture is Qwen3's, and the loss is on the solutions alone. The optimiser is Muon: in a trial of 600 steps on
an earlier form of the task, it solved every forward chain of two to four steps, where Adam solved 8% to 42%.
"""

import time
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from zerorl.extend import DivergedError, Turn, ZerorlError
from zerorl.extend.running import load_config, load_tokenizer
from zerorl.extend.system import bar, say, show_step
from zerorl.extend.training import Combined, DamagedCheckpointError, Learner, Policy, choose_hardware
from zerorl.methods.testbed.corpus import Page
from zerorl.methods.testbed.muon import Muon
from zerorl.methods.testbed.spec import PretrainSpec

CHECKPOINT_EVERY = 100
PASS_TOKENS = 4096


def train(spec: PretrainSpec, blank: Path, checkpoint: Path, device: str) -> tuple[Policy, list[dict[str, float]]]:
    """The trained model, and a row of figures for each checkpoint. It goes on from `checkpoint`, if that exists."""
    with torch.random.fork_rng([]):
        torch.manual_seed(spec.seed)
        model = AutoModelForCausalLM.from_config(load_config(str(blank)))
    hardware = choose_hardware(device, width=spec.width)
    policy = Policy(model.to(hardware.device), load_tokenizer(str(blank)), hardware)
    learner = Learner(policy, partial(_optimizer, policy, lr=spec.learning_rate), batch_tokens=PASS_TOKENS)
    log = learner.companions["log"] = _Log()
    try:
        done, losses, start = learner.load(checkpoint), [], time.perf_counter()
    except DamagedCheckpointError as error:
        raise ZerorlError(f"{checkpoint} is damaged. Delete it to pretrain from step 1.") from error
    if done:
        say(f"Pretraining resumes after step {done}.")
    with bar("Pretraining", spec.steps, done, leave=True) as progress:
        for step in range(done + 1, spec.steps + 1):
            turns = _turns(list(spec.text.pages(spec, step)), policy.tokenizer)
            learner.set_learning_rate(spec.learning_rate * _schedule(step, spec.steps), spec.learning_rate)
            try:
                losses.append(learner.imitate(turns))
            except DivergedError:
                raise DivergedError(f"Pretraining diverged at step {step}. Lower pretrain.learning_rate.") from None
            if step % CHECKPOINT_EVERY == 0 or step == spec.steps:
                log.append({"step": step, "loss": fmean(losses), "seconds": time.perf_counter() - start})
                learner.save(checkpoint, step)
                show_step(progress, "Pretraining", step, f"loss {log[-1]['loss']:.3f}")
                losses, start = [], time.perf_counter()
    return policy, log


class _Log(list[dict[str, float]]):
    def state_dict(self) -> list[dict[str, float]]:
        return list(self)

    def load_state_dict(self, rows: list[dict[str, float]]) -> None:
        self[:] = rows


def _optimizer(policy: Policy, weights: list[Any], lr: float) -> torch.optim.Optimizer:
    matrices = {id(weight): weight for name, weight in policy.trainable().items() if name.endswith("proj.weight")}
    others = [weight for weight in weights if id(weight) not in matrices]
    muon = Muon(list(matrices.values()), lr, policy.hardware.dtype)
    return Combined(muon, torch.optim.Adam(others, lr, (0.9, 0.99), fused=True))


def _schedule(step: int, steps: int) -> float:
    """The rate rises over the first 3% of the steps, and falls along a line over the second half."""
    return min(step / (0.03 * steps), 1.0, 2 * (steps + 1 - step) / steps)


def _turns(pages: list[Page], tokenizer: Any) -> list[Turn]:
    """Each turn goes on from the one before it on its page, so a pack holds the page once."""
    encoded, turns = iter(tokenizer([text for page in pages for pair in page for text in pair]).input_ids), []
    for page in pages:
        before: list[int] = []
        for _ in page:
            prompt, response = next(encoded), next(encoded)
            turns.append(Turn(before + prompt, response, "", "end_token", 0.0))
            before = before + prompt + response
    return turns
