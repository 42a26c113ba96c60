"""Every setting of a run, each explained once. The CLI's help and the docs' table come from here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PrivateAttr, create_model, field_validator, model_validator
from pydantic.fields import FieldInfo

from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.plugins.methods import Method, installed_methods
from zerorl.spec.budget import OPEN_ENDED, BudgetSpec
from zerorl.spec.evaluation import EvalSpec, LoadSpec, ReflectionSpec
from zerorl.spec.section import (
    MAX_TOKENS,
    OPERATIONAL,
    OTHER_MODEL,
    PLUGIN_NAME,
    RUNS_CODE,
    Plugins,
    Section,
    Text,
    UserCode,
    matching,
    one_of,
    registered,
)
from zerorl.spec.sources import is_plugin_source
from zerorl.spec.task import DataSpec, PromptSpec, RewardSpec
from zerorl.spec.training import GrpoSpec, LoraSpec, SftSpec
from zerorl.system.trust import action_of, is_trusted, trust_folder, untrusted


def _joined(stages: Any) -> Any:
    return "+".join(stages) if isinstance(stages, list) else stages


def _count_or_all(value: Any) -> Any:
    return {"true": "all", "false": 0}.get(str(value).lower(), value or 0)


@dataclass(frozen=True)
class Origin:
    """Where a spec came from: a run folder, with what that names of code and servers, or a preset. No spec differs by
    this."""

    folder: Path | None = field(default=None, compare=False)
    active: frozenset[str] = field(default=frozenset(), compare=False)
    preset_filters: frozenset[str] = field(default=frozenset(), compare=False)
    """The keys that a preset chose for its own `data.source`, and that the user has not set."""


class CoreSpec(Section):
    """The settings that the core reads. `RunSpec` adds the sections of the installed methods."""

    model: Text = "HuggingFaceTB/SmolLM2-135M"
    """A causal language model: a Hugging Face id, a model's folder, a run's folder, `RUN@STEP` or `zerorl:testbed`."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the order of problems, the sampling and the adapters."""
    stages: Annotated[str, BeforeValidator(_joined), UserCode("stage")] = "grpo"
    """What trains the model: none, sft, grpo, a method's stage or your own, or sft and then one of those: sft+grpo."""
    recipe: Literal["grpo", "dr-grpo", "dapo", "gspo", "cispo", "rloo", "ppo"] | None = None
    """Sets the loss's keys as in grpo, dr-grpo, dapo, gspo, cispo, rloo or ppo. Keys given beside it or later win."""
    max_new_tokens: int = Field(48, ge=1, le=MAX_TOKENS)
    """Maximum response length in tokens (TRL's `max_completion_length`)."""
    checkpoint_every: Annotated[int, OPERATIONAL] = Field(10, ge=1)
    """Steps between checkpoints."""
    keep_checkpoints: Annotated[
        Annotated[int, Field(ge=0)] | Literal["all"], BeforeValidator(_count_or_all), OPERATIONAL
    ] = 0
    """How many of the latest GRPO checkpoints to keep as models that `RUN@STEP` can name: a number, or all."""
    device: Annotated[str, matching(r"auto|gpu|cpu|mps|cuda(:\d+)?", "auto, gpu, cpu, mps, cuda or cuda:N")] = "auto"
    """cpu, mps, cuda or cuda:N. auto takes a GPU if there is one, and gpu stops if there is none."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Compute precision: float32, bfloat16, float16, or auto for the 16 bits that the processor has natively."""
    freeze_embeddings: bool = False
    """Leave the input embeddings and the output head untrained."""
    batch_tokens: Annotated[int | None, OPERATIONAL] = Field(None, ge=1)
    """Micro-batch size in tokens; halved if memory runs out. Default: 4096 to 32768, or 512 to 2560 on a CPU."""
    processes: Annotated[int, OPERATIONAL] = Field(1, ge=1, le=64)
    """Processes that share each GRPO step, each with a GPU of its own or a share of the cores."""
    sharded: Annotated[bool, OPERATIONAL] = False
    """Divide the trained weights, their gradients and Adam's moments among those processes, with FSDP2."""
    engine: Annotated[str, registered("engine")] = "zerorl"
    """What takes the GRPO steps: zerorl, or trl for TRL's trainer."""
    generator: Annotated[str, registered("generator", "server", or_plugin=True), UserCode("generator")] = "local"
    """What samples: local, vllm or your own for GRPO's rollouts alone, or endpoint for a server's model."""
    callbacks: Annotated[Plugins, UserCode("callback")] = ()
    """Your own functions `callback(metrics)`, called after each GRPO step. One that returns True ends the run."""
    log_to: Annotated[Annotated[str, registered("tracker")] | None, OPERATIONAL] = None
    """Also send the metrics to tensorboard, in the run folder, or to wandb."""
    lora: LoraSpec = LoraSpec()
    data: DataSpec = DataSpec()
    prompt: PromptSpec = PromptSpec()
    reward: RewardSpec = RewardSpec()
    sft: SftSpec = SftSpec()
    grpo: GrpoSpec = GrpoSpec()
    budget: BudgetSpec = BudgetSpec()
    load: LoadSpec = LoadSpec()
    eval: EvalSpec = EvalSpec()
    reflection: ReflectionSpec = ReflectionSpec()
    _origin: Origin = PrivateAttr(Origin())

    @field_validator("stages")
    @classmethod
    def _known_stages(cls, stages: str) -> str:
        last = [stage for stage in registry.names("stage") if stage != "sft"]
        if re.fullmatch(rf"sft\+{PLUGIN_NAME}", stages):
            return stages
        after_sft = [f"sft+{stage}" for stage in last if stage != "load"]
        return one_of(stages, ["none", "sft", *last, *after_sft], or_plugin=True)

    @model_validator(mode="after")
    def _consistent(self: Any) -> Any:
        for key, is_set in (("reflection.probes", self.reflection.probes), ("eval.kl", self.eval.kl)):
            if is_set and not self.eval.samples:
                raise ZerorlError(f"{key} needs eval.samples of 1 or more.")
        if self.eval.kl and (self.eval.top_k or self.eval.top_p < 1):
            raise ZerorlError("eval.kl needs samples from the whole distribution. Set eval.top_p=1 and eval.top_k=0.")
        if self.grpo_steps == OPEN_ENDED and not self.budget.is_set:
            raise ZerorlError("Without its budget, this run has no end. Set grpo.steps.")
        if self.stages == "load" and not self.load.model:
            raise ZerorlError("stages=load needs load.model.")
        if self.lora.quantize and self.trains and not self.lora.rank:
            raise ZerorlError("Weights in 4 bits cannot train. Set a lora.rank, or unset lora.quantize.")
        if self.sharded and self.lora.rank:
            raise ZerorlError("sharded=true is for tuning a model's own weights. Set lora.rank=0, or sharded=false.")
        if self.sharded and self.grpo.optimizer != "adamw":
            raise ZerorlError("sharded=true divides AdamW's state. Set grpo.optimizer=adamw, or sharded=false.")
        for method in installed_methods():
            method.validate(self)
        return self

    @property
    def methods(self: Any) -> list[Method]:
        """The published methods that this run uses."""
        return [method for method in installed_methods() if method.is_used(self)]

    def uses(self, method: str) -> bool:
        return any(used.name == method for used in self.methods)

    @property
    def user_code(self) -> dict[str, str]:
        """The user's plug-ins that the run calls: each one's `module:name`, and its role."""
        found: dict[str, str] = {}
        for _, value, mark in self._marked(UserCode):
            for entry in [value] if isinstance(value, str) else value:
                if mark.role != "source":
                    found |= {name: mark.role for name in entry.split("+") if ":" in name}
                elif is_plugin_source(source := entry.partition("@")[0]):
                    found[source] = mark.role
        return found

    @property
    def other_models(self) -> list[str]:
        """The models that the run uses besides its own. One that a stage's section names needs that stage."""
        not_run = registry.names("stage").keys() - self.stage_steps.keys()
        return [model for key, model, _ in self._marked(OTHER_MODEL) if key.partition(".")[0] not in not_run]

    def _marked(self: Any, marker: Any) -> Iterator[tuple[str, Any, Any]]:
        """The key, value and mark of each setting that has such a mark and is set, unless its method is not used."""
        for key, info in FIELDS.items():
            for mark in (mark for mark in info.metadata if mark is marker or type(mark) is marker):
                value = attrgetter(key)(self)
                if value and value != info.default and (key not in OWNERS or OWNERS[key].is_used(self)):
                    yield key, value, mark

    @property
    def conditions(self) -> dict[str, Any]:
        """The methods' settings that change how an episode goes."""
        named = {name for method in self.methods for name in method.conditions}
        return {key: attrgetter(key)(self) for key in FIELDS if key in named or key.partition(".")[0] in named}

    @property
    def is_served(self) -> bool:
        """Whether a server runs the model, so that its weights need not be here."""
        return self.generator in registry.names("server")

    def ending_at(self: Any, grpo_steps: int | None) -> Any:
        """The spec of a run as it went, if its budget or a callback ended it after that many GRPO steps."""
        return (
            self.model_copy(update={"grpo": self.grpo.model_copy(update={"steps": grpo_steps})}) if grpo_steps else self
        )

    @property
    def active_settings(self: Any) -> set[str]:
        """The values by which this spec has code run, or has a key or weights sent somewhere."""
        servers = [model for model in self.other_models if "://" in model]
        return {*self.user_code, *(value for _, value, _ in self._marked(RUNS_CODE)), *servers}

    def check_trusted(self, trust: bool = False) -> None:
        """Refuse what a run folder from elsewhere named, unless the user has vouched for it, or does so now."""
        if (folder := self._origin.folder) and trust:
            trust_folder(folder)
        if named := sorted(self.untrusted_settings):
            raise untrusted(Path(folder or ""), action_of(named[0]))

    @property
    def untrusted_settings(self) -> set[str]:
        folder, active = self._origin.folder, self._origin.active
        return self.active_settings & active if folder and active and not is_trusted(folder / "spec.yaml") else set()

    @property
    def stage_steps(self) -> dict[str, int]:
        """The stages that take any steps, in order, with the number of steps of each. A user's own is one step."""
        names = [] if self.stages == "none" else self.stages.split("+")
        return {name: steps for name in names if (steps := 1 if ":" in name else getattr(self, name).steps)}

    @property
    def sft_steps(self) -> int:
        return self.stage_steps.get("sft", 0)

    @property
    def grpo_steps(self) -> int:
        return self.stage_steps.get("grpo", 0)

    @property
    def last_step(self) -> int:
        """Steps are counted through all the stages."""
        return sum(self.stage_steps.values())

    @property
    def trains(self) -> bool:
        """Whether any of the stages changes the weights. The section of one that does not says `trains = False`."""
        return any(getattr(getattr(self, stage, None), "trains", True) for stage in self.stage_steps)

    @property
    def eval_max_new_tokens(self) -> int:
        return self.eval.max_new_tokens or self.max_new_tokens

    def flat(self) -> dict[str, Any]:
        """Each dotted key and its value."""
        values = self.model_dump(mode="json")
        paths = {key: key.partition(".") for key in FIELDS}
        return {key: values[head][tail] if tail else values[head] for key, (head, _, tail) in paths.items()}

    def identity(self) -> dict[str, Any]:
        """The settings that decide the result. A run resumes whatever the others are."""
        return {key: value for key, value in self.flat().items() if OPERATIONAL not in FIELDS[key].metadata}

    def _repr_html_(self) -> str:
        from zerorl.report.cards import spec_card

        return spec_card(self.flat())


def _method_sections() -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for method in installed_methods():
        for name, section in ((name, section) for name, section in method.sections.items() if name):
            if extended := sections.get(name) or getattr(CoreSpec.model_fields.get(name), "annotation", None):
                section = create_model(extended.__name__, __base__=(section, extended), __module__=__name__)
                globals()[section.__name__] = section  # Pickle finds a class by its module and name.
            sections[name] = section
    return {name: (section, section()) for name, section in sections.items()}


if TYPE_CHECKING:

    class RunSpec(CoreSpec):
        def __getattr__(self, section: str) -> Any: ...

else:
    _bases = (*filter(None, (method.sections.get("") for method in installed_methods())), CoreSpec)
    RunSpec = create_model(
        "RunSpec", __base__=_bases, __doc__="Every setting of a run.", __module__=__name__, **_method_sections()
    )


def spec_fields(section: type[Section] = RunSpec, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each dotted key and its definition."""
    for name, info in section.model_fields.items():
        if isinstance(info.default, Section):
            yield from spec_fields(type(info.default), f"{prefix}{name}.")
        else:
            yield prefix + name, info


FIELDS = dict(spec_fields())
OWNERS = {
    key: method
    for method in installed_methods()
    for name, section in method.sections.items()
    for key, _ in spec_fields(section, name and f"{name}.")
}
"""For each setting that a method adds, that method."""
DEFAULTS = RunSpec()
