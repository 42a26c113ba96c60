"""Made-up episodes, and the gradients that they give."""

import random

import torch

from zerorl.records import Episode, Problem, Turn, Verdict
from zerorl.spec.run import RunSpec
from zerorl.train.advantages import assign_advantages

REWARDS = [[1, 0, 0, 1], [0, 0, 0, 0], [1, 0.5, 0, 0.5], [1, 1, 1, 1]]
LENGTH = 9


def spec_of(folder, grpo, **settings):
    grpo = {"prompts_per_step": 4, "samples_per_prompt": 4, "temperature": 0.8, "max_grad_norm": 1e9} | grpo
    return RunSpec(model=folder, device="cpu", max_new_tokens=LENGTH, batch_tokens=30, grpo=grpo, **settings)


def made_episodes(spec, rewards=REWARDS):
    """Few distinct tokens, so that responses share openings. Some are cut at the limit."""
    rng, episodes = random.Random(0), []
    for group, values in enumerate(rewards):
        prompt = [rng.randrange(5, 400) for _ in range(rng.randint(3, 8))]
        for reward in values:
            ids = [*rng.choices([7, 8, 9], k=rng.randrange(LENGTH + 3)), 0][:LENGTH]
            turn = Turn(prompt, ids, "", "length" if ids[-1] else "end_token", 0.0)
            episodes.append(Episode(Problem("", "", ""), group, [turn], Verdict("wrong", None, ""), reward=reward))
    assign_advantages(episodes, spec.grpo)
    return episodes


def nudge(model):
    """Move the policy off its reference, where the KL term would have no gradient."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.02 * torch.randn(weight.shape, generator=generator)


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


def assert_close(a, b, tolerance=1e-4):
    assert b.norm() > 0
    assert (a - b).norm() / b.norm() < tolerance
