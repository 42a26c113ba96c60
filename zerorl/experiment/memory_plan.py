"""Whether a run fits its machine, by a rehearsal, and the smallest change by which it would."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.experiment import build
from zerorl.model.fake_tensors import OverLimitError
from zerorl.model.hardware import Hardware, activation_values
from zerorl.model.machines import Machine, named_gpu, this_machine
from zerorl.model.weights import skeleton
from zerorl.plugins import registry
from zerorl.spec.loading import load_spec
from zerorl.spec.run import RunSpec
from zerorl.system.torchrun import torchrun_place
from zerorl.train.grpo import GrpoTrainer
from zerorl.train.rehearsal import PROCESS_BYTES, Peaks, Scene, peak_memory

USUAL_PROMPT, USUAL_SET = 64, 500
"""A prompt's tokens and a set's problems, where the spec does not limit them."""
LORA_RANK, LORA_RATE = 32, 20
"""What is advised: LoRA's rank, and its learning rate as a multiple of that of full tuning."""
SHORTEST_RESPONSE = 256
Changes = dict[str, Any]


class CannotRehearseError(ZerorlError):
    pass


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    model: str
    machine: Machine
    peaks: Peaks
    is_frugal: bool
    """Whether the peaks are those of the smallest batches, to which a GPU turns when its memory runs out."""
    copies: int
    """The processes that share the device's memory."""
    change: Changes | None = None
    """If it does not fit, the smallest change of settings with which it does."""

    @property
    def needed_bytes(self) -> int:
        return self.copies * (self.peaks.device + (self.peaks.host if self.machine.kind == "cpu" else 0))

    @property
    def device_bytes(self) -> int:
        spare = max(0, self.machine.usable_memory - self.needed_bytes)
        return self.needed_bytes + min(spare, self.copies * self.peaks.gaps)

    @property
    def host_bytes(self) -> int:
        return self.device_bytes if self.machine.kind == "cpu" else self.peaks.host

    @property
    def fits(self) -> bool:
        return self.needed_bytes <= self.machine.usable_memory

    @property
    def advice(self) -> str:
        if not self.change:
            return "No change of settings makes it fit. Choose a smaller model."
        *others, last = (f"{key}={str(value).lower()}" for key, value in self.change.items())
        return f"It fits if you set {', '.join(others)}{' and ' if others else ''}{last}."

    def __repr__(self) -> str:
        machine, precision = self.machine, str(self.machine.dtype).removeprefix("torch.")
        lines = [f"{self.model} in {precision} on {machine.name}, rehearsed with responses of the greatest length:"]
        lines += [f"  {phase:<9}{peak / 1e9:6.1f} GB of tensors" for phase, peak in self.peaks.phases.items()]
        where = "in all" if machine.kind == "cpu" else f"on the device, and {self.host_bytes / 1e9:.1f} GB on the host"
        lines.append(f"The peak is {self.device_bytes / 1e9:.1f} GB {where}.")
        room = f"the {machine.usable_memory / 1e9:.1f} GB that a run can use"
        if not self.fits:
            return "\n".join([*lines, f"That is over {room}. {self.advice}"])
        slower = " That takes small batches, which the run turns to by itself, and which are slower."
        return "\n".join([*lines, f"It fits in {room}.{slower if self.is_frugal else ''}"])


def rehearse(spec: RunSpec | str | os.PathLike[str], gpu: str | None = None) -> MemoryPlan:
    """The peak memory of a run on this machine, or on the `gpu` t4, l4, a100, h100 or one of a size such as `12gb`.

    It reads the model's configuration and tokenizer, and no weights.
    """
    if (spec := load_spec(spec)).is_served:
        raise ZerorlError("A server runs this model, so it takes no memory here, and there is nothing to rehearse.")
    machine = named_gpu(gpu, spec.precision) if gpu is not None else this_machine(build.hardware_for(spec))
    usual = None if machine.kind == "cpu" else _fitting(spec, machine, is_frugal=False)
    return usual or _with_advice(spec, machine)


def check_fit(spec: RunSpec, hardware: Hardware) -> None:
    machine = this_machine(hardware)
    if _copies(spec, machine) * rough_memory(spec) < machine.usable_memory:
        return
    try:
        plan = _with_advice(spec, machine)
    except CannotRehearseError:
        return
    if not plan.fits:
        raise ZerorlError(
            f"{spec.model} needs {plan.device_bytes / 1e9:.1f} GB, and a run can use "
            f"{machine.usable_memory / 1e9:.1f} GB of {machine.name}.\n{plan.advice}"
        )


def rough_memory(spec: RunSpec) -> int:
    """Far more than a run needs: twice its weights, gradients, moments, one copy and one sequence's activations.

    A rehearsal takes seconds, so a run for which even this fits goes without one.
    """
    model = skeleton(build.pretrained(spec))
    config, tokens = model.config.get_text_config(), max(spec.batch_tokens or 0, _prompt(spec) + spec.max_new_tokens)
    activations = tokens * config.num_hidden_layers * activation_values(config)
    return PROCESS_BYTES + 2 * 4 * (5 * model.num_parameters() + activations)


def least_memory(spec: RunSpec, hardware: Hardware) -> int:
    """What a run cannot do without on its device. It is 0 for a model that cannot be rehearsed."""
    try:
        return _plan(spec, machine := this_machine(hardware), machine.kind != "cpu").needed_bytes
    except CannotRehearseError:
        return 0


def _with_advice(spec: RunSpec, machine: Machine) -> MemoryPlan:
    """A GPU's batches shrink when its memory runs out. On a CPU, the system kills the process instead."""
    plan = _plan(spec, machine, is_frugal := machine.kind != "cpu")
    for change in () if plan.fits else _changes(spec, machine):
        if _fitting(_changed(spec, change), machine, is_frugal):
            return replace(plan, change=change)
    return plan


def _changes(spec: RunSpec, machine: Machine) -> Iterator[Changes]:
    """In the order of how much they change the experiment."""
    change: Changes = {}
    tunes_all = spec.trains and not spec.lora.rank
    if _copies(spec, machine) > 1:
        yield (change := {"processes": 1})
    if machine.kind == "cpu" and (spec.batch_tokens or 0) > SHORTEST_RESPONSE + spec.max_new_tokens:
        yield (change := change | {"batch_tokens": SHORTEST_RESPONSE})
    if tunes_all and list(spec.stage_steps) == ["grpo"] and spec.grpo.optimizer == "adamw":
        counts = (count for count in (2, 4, 8) if spec.processes <= count <= machine.gpus)
        yield from ({"sharded": True, "processes": count} for count in counts)
        yield from () if spec.sharded else [change | {"grpo.optimizer": "adamw_8bit"}]
    if tunes_all:
        sections = [stage for stage in spec.stage_steps if hasattr(getattr(spec, stage, None), "learning_rate")]
        rates = {f"{stage}.learning_rate": LORA_RATE * getattr(spec, stage).learning_rate for stage in sections}
        change |= {"lora.rank": LORA_RANK} | {key: float(f"{rate:.3g}") for key, rate in rates.items()}
        yield (change := change | ({"sharded": False} if spec.sharded else {}))
    if not spec.lora.quantize:
        yield (change := change | {"lora.quantize": "4bit"})
    tokens = spec.max_new_tokens
    while (tokens := tokens // 2) >= SHORTEST_RESPONSE:
        yield change | {"max_new_tokens": tokens}


def _changed(spec: Any, changes: Changes) -> Any:
    for key, value in changes.items():
        section, _, name = key.partition(".")
        spec = spec.model_copy(update={section: _changed(getattr(spec, section), {name: value}) if name else value})
    return spec


def _fitting(spec: RunSpec, machine: Machine, is_frugal: bool) -> MemoryPlan | None:
    """This gives up early on a run that does not fit."""
    with suppress(OverLimitError):
        return plan if (plan := _plan(spec, machine, is_frugal, machine.usable_memory)).fits else None
    return None


def _plan(spec: RunSpec, machine: Machine, is_frugal: bool, limit: float = math.inf) -> MemoryPlan:
    try:
        peaks = peak_memory(_scene(spec), machine, is_frugal, limit)
    except (RuntimeError, NotImplementedError, TypeError, IndexError, AssertionError) as error:
        raise CannotRehearseError(f"{spec.model} cannot be rehearsed on fake tensors: {brief(error)}.") from error
    return MemoryPlan(spec.model, machine, peaks, is_frugal, _copies(spec, machine))


def _scene(spec: RunSpec) -> Scene:
    """No plug-in runs: a plain GRPO update stands for any loss and any stage, and SGD for a user's optimiser."""
    grpo, is_only_grpo = spec.grpo, list(spec.stage_steps) == ["grpo"]
    optimizer = "adamw" if not is_only_grpo else "sgd" if ":" in grpo.optimizer else grpo.optimizer
    plain = {"grpo.loss": "ppo", "grpo.advantage": "centered", "grpo.optimizer": optimizer, "grpo.epochs": 1}
    plain |= {"grpo.minibatches": 1, "generator": "local", "engine": "zerorl"}
    plain |= {} if spec.grpo_steps else {"grpo.kl": 0.0}
    learned_rewards = registry.names("reward").keys() & spec.reward.weights.keys()

    def make_trainer(policy: Any) -> GrpoTrainer:
        return GrpoTrainer(build.grpo_components(_changed(spec, plain), policy))

    return Scene(
        build.workload(spec),
        make_trainer if spec.trains else None,
        frozen_copies=len(learned_rewards) if spec.grpo_steps else 0,
        prompt_tokens=_prompt(spec),
        response_tokens=spec.max_new_tokens,
        prompts=grpo.prompts_per_step,
        samples=grpo.samples_per_prompt,
        evaluated=spec.eval.limit or (spec.data.heldout if spec.eval.sets == ("heldout",) else USUAL_SET),
        evaluated_tokens=spec.eval_max_new_tokens,
        shards=spec.processes if spec.sharded and is_only_grpo else 0,
    )


def _prompt(spec: RunSpec) -> int:
    return max(3, spec.data.max_prompt_tokens or USUAL_PROMPT)


def _copies(spec: RunSpec, machine: Machine) -> int:
    return spec.processes if spec.grpo_steps and machine.kind == "cpu" and not torchrun_place() else 1
