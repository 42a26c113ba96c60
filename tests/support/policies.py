"""Sample from a tiny policy, and hold a faster path to the plain model."""

import copy

import pytest
import torch

from zerorl.model.prompt import Prompt
from zerorl.problems.generated import generate
from zerorl.records import Problem, groups
from zerorl.spec.run import RunSpec
from zerorl.steps import load_policy, rollout

QUESTIONS = [problem.question for problem in generate("stories", 6)]
PROMPT = Prompt("plain", "A long opening that every prompt shares. Question: ", "\nAnswer:", (), (0,))


def policy_of(folder, **settings):
    return load_policy(RunSpec(**{"model": folder, "device": "cpu", "precision": "float32"} | settings))


def draw(policy, prompt=PROMPT, questions=QUESTIONS, **options):
    options = {"samples": 1, "max_new_tokens": 12, "temperature": 0.0, "seed": 0} | options
    episodes = rollout(policy, prompt, [Problem("", question, "") for question in questions], **options)
    return [[episode.turns[0] for episode in group] for group in groups(episodes)]


def plain_logp(policy, turn):
    ids = torch.tensor([turn.prompt_ids + turn.ids], device=policy.hardware.device)
    return policy.model(ids).logits[0, len(turn.prompt_ids) - 1 : -1, : policy.vocab_size].log_softmax(-1).cpu()


WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.05}


def largest_gap(policy, reference=None):
    """Between the log-probabilities that sampling records and those of the model's own forward pass."""
    turns = [turn for group in draw(policy, samples=3, temperature=1.0) for turn in group]
    expected = [plain_logp(reference or policy, turn)[range(len(turn.ids)), turn.ids] for turn in turns]
    return (torch.tensor([logp for turn in turns for logp in turn.logprobs]) - torch.cat(expected)).abs().max().item()


@torch.no_grad()
def disturb(policy):
    """Biases begin at 0 and norms at 1, which would hide one that is left out."""
    for weight in policy.trainable().values():
        weight += 0.05 * torch.randn_like(weight)


OFTEN_ENDS = Prompt("plain", "Question: ", "", ("ee",), tuple(range(20)))
SAMPLED = {"samples": 5, "temperature": 0.6, "max_new_tokens": 21}


def plain(policy):
    twin = copy.deepcopy(policy)
    twin.can_pack = False
    twin.model.set_attn_implementation("eager")
    return twin


def sampled(policy):
    turns = [turn for group in draw(policy, OFTEN_ENDS, **SAMPLED) for turn in group]
    assert {"end_token", "length"} <= {turn.stop for turn in turns}
    return [(turn.ids, turn.text, turn.stop, pytest.approx(turn.entropy, abs=1e-4)) for turn in turns]
