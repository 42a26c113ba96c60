"""Load, sample, update and save with the real code on fake tensors, to find a run's peak memory in seconds."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch

from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.model import adapters, kernels
from zerorl.model.attention import Tree
from zerorl.model.fake_tensors import MemoryMeter, materialize
from zerorl.model.machines import Machine, StandIn
from zerorl.model.packing import Pack
from zerorl.model.policy import Policy
from zerorl.model.prompt import Prompt
from zerorl.model.saving import SHARD_BYTES
from zerorl.model.weights import Workload, prepare, quantization, skeleton, weight_dtype
from zerorl.records import Episode, Problem, Turn, Verdict
from zerorl.train.grpo import GrpoTrainer

PROCESS_BYTES = 800 * 10**6
"""Python with torch, transformers, a tokenizer and the problems, before any weights."""
CUDA_LIBRARY_BYTES = 1500 * 10**6  # This one is assumed.
HEAP_GAP_SHARE = 0.9
"""Each rollout copies the weights. On a CPU, that leaves gaps in the heap of this share of the copy's size."""
TOKEN_BYTES = 72
"""A sampled token's id and log-probability, as Python's objects in two lists."""


@dataclass(frozen=True)
class Scene:
    """A run, as far as that decides its memory."""

    work: Workload
    make_trainer: Callable[[Policy], GrpoTrainer] | None
    frozen_copies: int
    """Of the policy, besides any that the trainer makes."""
    prompt_tokens: int
    response_tokens: int
    prompts: int
    samples: int
    evaluated: int
    """The problems of the largest evaluation set."""
    evaluated_tokens: int
    shards: int
    """The processes that the trained weights are divided among, or 0."""


@dataclass(frozen=True)
class Peaks:
    phases: dict[str, int]
    """The most bytes that tensors take in each, on one process's device."""
    host: int
    """Whatever else one process holds."""
    gaps: int
    """Freed memory that the process keeps, unless the machine is short of it."""

    @property
    def device(self) -> int:
        return max(self.phases.values())


def peak_memory(scene: Scene, machine: Machine, is_frugal: bool, limit: float) -> Peaks:
    """Every response is as long as it may be. With `is_frugal`, batches are as small as they can become.

    It raises `OverLimitError` as soon as the tensors take more than `limit`.
    """
    quietly = warnings.catch_warnings(action="ignore")  # torch warns when a fake tensor is copied.
    with (
        quietly,
        MemoryMeter(math.inf if scene.shards else limit) as meter,
        kernels.only_allocating(),
        torch.random.fork_rng(devices=()),
    ):
        policy = _load(scene.work, StandIn(torch.device("cpu"), machine.dtype, machine, meter, is_frugal))
        _held = [policy.frozen_copy() for _ in range(scene.frozen_copies)]
        trainer = scene.make_trainer(policy) if scene.make_trainer else None
        phases = {"loading": meter.take_peak()}
        if trainer:  # The optimiser makes its state in its first step.
            trainer.learner.backward([], lambda pack: [])
            trainer.learner.step(0.0)
            meter.take_peak()
        _sample(policy, scene, scene.evaluated, 1, scene.evaluated_tokens)
        if trainer and scene.prompts * scene.samples * scene.response_tokens > scene.evaluated * scene.evaluated_tokens:
            _sample(policy, scene, scene.prompts, scene.samples, scene.response_tokens)
        phases["sampling"], written = meter.take_peak(), 0
        if trainer:
            trainer.update(_two_passes(scene, trainer.learner.budget))
            phases["update"], written = meter.take_peak(), _save(policy)
            phases["saving"] = meter.take_peak()
        if trainer and scene.shards:
            phases = _sharded(phases, sum(weight.nbytes for weight in trainer.learner.weights), scene.shards, machine)
    tokens = max(scene.prompts * scene.samples * scene.response_tokens, scene.evaluated * scene.evaluated_tokens)
    more = {"cpu": 0, "cuda": CUDA_LIBRARY_BYTES + written, "mps": written}[machine.kind]
    gaps = int(HEAP_GAP_SHARE * machine.dtype.itemsize * policy.model.num_parameters()) if machine.kind == "cpu" else 0
    return Peaks(phases, PROCESS_BYTES + TOKEN_BYTES * tokens + more, gaps)


class _FakePolicy(Policy):
    def _agrees(self, decoder: object) -> bool:
        """Fake numbers cannot be compared."""
        return True

    def tree(self, pack: Pack) -> Tree:
        """The CPU's kernel keeps what FlashAttention does, and so stands in for it at any length."""
        tree = super().tree(pack)
        if self.hardware.has_triton_kernels:
            tree.most_kernel_keys = math.inf
        return tree


def _load(work: Workload, hardware: StandIn) -> Policy:
    model = skeleton(work.model, weight_dtype(work, hardware))
    with torch.device("meta"):  # PEFT cannot move fake weights.
        if work.lora.quantize:
            from transformers.integrations import replace_with_bnb_linear  # It imports bitsandbytes.

            head = next(name for name, layer in model.named_modules() if layer is model.get_output_embeddings())
            replace_with_bnb_linear(model, [head], quantization(hardware)).is_loaded_in_4bit = True
        adapter = prepare(model, work)
    materialize(model)
    return _FakePolicy(model, work.model.tokenizer(), hardware, adapter)


def _sample(policy: Policy, scene: Scene, prompts: int, samples: int, tokens: int) -> None:
    """One batch. Its cache is made whole at the start, and every draw is the token 0, which ends the response."""
    generator, length = LocalGenerator(policy), scene.prompt_tokens
    prompts = min(prompts, math.ceil(2 * generator.batch_size(length + tokens) / samples))
    # Reading takes time, so only enough prompts to fill a pass differ from their start. Each has its own cache.
    apart = policy.hardware.batch_tokens() // length or 1
    size = policy.vocab_size
    ids = [[i % apart % size, *[0] * (length - 3), i // size, i % size] for i in range(prompts) for _ in range(samples)]
    generator.generate(ids, Sampling(tokens, 1.0), Prompt("plain", "", "", (), (0,)))


def _two_passes(scene: Scene, budget: int) -> list[Episode]:
    """The second pass meets the gradients that the first has left."""
    fitting = max(1, budget // (scene.response_tokens + scene.prompt_tokens // scene.samples))
    episodes = []
    for i in range(min(2 * fitting, scene.prompts * scene.samples)):
        group, sample = divmod(i, scene.samples)
        prompt, response = [group] * scene.prompt_tokens, [sample] * scene.response_tokens
        turn = Turn(prompt, response, "", "length", 0.0, advantage=1.0)
        turn.logprobs = [0.0] * len(response)
        episodes.append(Episode(Problem("", "", ""), 0, [turn], Verdict("wrong", None, "")))
    return episodes


def _save(policy: Policy) -> int:
    """The bytes that go through the host at once. A checkpoint goes tensor by tensor, and so takes no more."""
    if factors := adapters.saved_factors(policy.model):
        return sum(tensor.nbytes for tensor in factors.values())
    sizes = [weight.nbytes for weight in policy.model.parameters()]
    return max(*sizes, min(SHARD_BYTES, sum(sizes)))


def _sharded(phases: dict[str, int], trained: int, shards: int, machine: Machine) -> dict[str, int]:
    """FSDP needs real processes, so its effect is worked out.

    A process keeps its share of the trained weights, their gradients and two moments, and a whole copy to sample from.
    It begins and ends with the whole model in float32.
    """
    others, copy = trained - trained // shards, trained * machine.dtype.itemsize // 4
    whole = phases["loading"] + trained // shards
    return {
        "loading": whole,
        "sampling": phases["sampling"] - 3 * others,
        "update": phases["update"] - 4 * others + copy,
    }
