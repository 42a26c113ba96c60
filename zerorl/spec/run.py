"""Every setting of a run, each explained once. The CLI's help and the docs' table come from here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PrivateAttr, create_model, field_validator, model_validator
from pydantic.fields import FieldInfo

from zerorl.errors import ZerorlError
from zerorl.plugins.methods import Method, installed_methods, method_builtins
from zerorl.spec.evaluation import EvalSpec, ReflectionSpec
from zerorl.spec.section import (
    MAX_TOKENS,
    OPERATIONAL,
    PLUGIN_NAME,
    RUNS_CODE,
    Plugins,
    Section,
    Text,
    matching,
    one_of,
)
from zerorl.spec.sources import plugin_sources
from zerorl.spec.task import DataSpec, PromptSpec, RewardSpec
from zerorl.spec.training import GrpoSpec, LoraSpec, SftSpec, VllmSpec
from zerorl.system.trust import is_trusted, trust_folder, untrusted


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
    stages: Annotated[str, BeforeValidator(lambda names: "+".join(names) if isinstance(names, list) else names)] = (
        "grpo"
    )
    """What trains the model: none, sft, grpo, a method's stage or your own, or sft and then one of those: sft+grpo."""
    recipe: Literal["grpo", "dr-grpo", "dapo", "gspo", "rloo", "ppo"] | None = None
    """Sets the loss's keys as in grpo, dr-grpo, dapo, gspo, rloo or ppo. Keys given beside it or later win."""
    max_new_tokens: int = Field(48, ge=1, le=MAX_TOKENS)
    """Length limit of a response."""
    checkpoint_every: Annotated[int, OPERATIONAL] = Field(10, ge=1)
    """Steps between checkpoints."""
    keep_checkpoints: Annotated[
        Annotated[int, Field(ge=0)] | Literal["all"], BeforeValidator(_count_or_all), OPERATIONAL
    ] = 0
    """How many of the latest GRPO checkpoints to keep as models that `RUN@STEP` can name: a number, or all."""
    device: Annotated[str, matching(r"auto|cpu|mps|cuda(:\d+)?", "auto, cpu, mps, cuda or cuda:N")] = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The arithmetic: float32, bfloat16, or auto for bfloat16 on a GPU or a CPU that has units for it."""
    freeze_embeddings: bool = False
    """Leave the input embeddings and the output head untrained."""
    batch_tokens: Annotated[int | None, OPERATIONAL] = Field(None, ge=1)
    """Tokens in one training pass; halved if memory runs out. Default: 4096 to 16384, or 512 to 2560 on a CPU."""
    processes: Annotated[int, OPERATIONAL] = Field(1, ge=1, le=64)
    """Processes that share each GRPO step, each with a GPU of its own or a share of the cores."""
    sharded: Annotated[bool, OPERATIONAL] = False
    """Divide the trained weights, their gradients and Adam's moments among those processes, with FSDP2."""
    engine: Literal["zerorl", "trl"] = "zerorl"
    """What takes the GRPO steps: zerorl, or trl for TRL's trainer."""
    generator: str = "local"
    """What samples: local, vllm or your own for GRPO's rollouts alone, or endpoint for a server's model."""
    callbacks: Plugins = ()
    """Your own functions `callback(metrics)`, called after each GRPO step. One that returns True ends the run."""
    log_to: Annotated[Literal["tensorboard", "wandb"] | None, OPERATIONAL] = None
    """Also send the metrics to tensorboard, in the run folder, or to wandb."""
    lora: LoraSpec = LoraSpec()
    data: DataSpec = DataSpec()
    prompt: PromptSpec = PromptSpec()
    reward: RewardSpec = RewardSpec()
    sft: SftSpec = SftSpec()
    grpo: GrpoSpec = GrpoSpec()
    vllm: VllmSpec = VllmSpec()
    eval: EvalSpec = EvalSpec()
    reflection: ReflectionSpec = ReflectionSpec()
    _origin: Origin = PrivateAttr(Origin())

    @field_validator("stages")
    @classmethod
    def _known_stages(cls, stages: str) -> str:
        last = ["grpo", *method_builtins("stage")]
        if re.fullmatch(rf"sft\+{PLUGIN_NAME}", stages):
            return stages
        return one_of(stages, ["none", "sft", *last, *(f"sft+{stage}" for stage in last)], or_plugin=True)

    @field_validator("engine", mode="before")
    @classmethod
    def _known_engine(cls, engine: str) -> str:
        if engine == "trl-vllm":
            raise ValueError("to sample with vLLM, set generator=vllm and engine=zerorl")
        return engine

    @field_validator("generator")
    @classmethod
    def _known_generator(cls, name: str) -> str:
        return one_of(name, ["local", "vllm", *method_builtins("generator")], or_plugin=True)

    @model_validator(mode="after")
    def _consistent(self: Any) -> Any:
        for key, is_set in (("reflection.probes", self.reflection.probes), ("eval.kl", self.eval.kl)):
            if is_set and not self.eval.samples:
                raise ZerorlError(f"{key} needs eval.samples of 1 or more.")
        if self.eval.kl and (self.eval.top_k or self.eval.top_p < 1):
            raise ZerorlError("eval.kl needs samples from the whole distribution. Set eval.top_p=1 and eval.top_k=0.")
        if self.sharded and self.lora.rank:
            raise ZerorlError("sharded=true is for tuning a model's own weights. Set lora.rank=0, or sharded=false.")
        if self.vllm != VllmSpec() and self.generator != "vllm":
            raise ZerorlError(f"The vllm settings do nothing while generator is {self.generator}. Set generator=vllm.")
        if self.vllm.overlap and not self.vllm.url:
            raise ZerorlError("vllm.overlap needs a server on another device. Start one, and set vllm.url.")
        if self.vllm.overlap and (self.grpo.sampler or self.grpo.collect):
            raise ZerorlError(
                "vllm.overlap samples a step ahead, which grpo.sampler and grpo.collect cannot. Unset it."
            )
        if self.sharded and self.grpo.optimizer != "adamw":
            raise ZerorlError("sharded=true divides AdamW's state. Set grpo.optimizer=adamw, or sharded=false.")
        for method in installed_methods():
            method.validate(self)
        return self

    @property
    def methods(self: Any) -> list[Method]:
        """The published methods that this run uses."""
        return [method for method in installed_methods() if method.is_used(self)]

    @property
    def user_code(self: Any) -> dict[str, str]:
        """The user's plug-ins that the run calls: each one's `module:name`, and its role."""
        grpo = self.grpo
        roles = dict.fromkeys(self.reward.custom, "reward") | {grpo.loss: "loss", grpo.advantage: "advantage"}
        roles |= {grpo.sampler or "": "sampler", grpo.collect or "": "collector", grpo.optimizer: "optimizer"}
        roles |= dict.fromkeys(self.stages.split("+"), "stage") | {self.generator: "generator"}
        roles |= plugin_sources([self.data.source, *self.eval.sets])
        roles |= dict.fromkeys(self.callbacks, "callback") | dict.fromkeys(self.eval.metrics, "metric")
        roles |= {name: role for method in self.methods for name, role in method.user_code(self).items()}
        return {name: role for name, role in roles.items() if ":" in name}

    @property
    def conditions(self: Any) -> dict[str, Any]:
        """The methods' settings that change how an episode goes."""
        return {key: value for method in self.methods for key, value in method.conditions(self).items()}

    def pretrained(self: Any, needs_weights: bool = False) -> str:
        """The folder or hub id from which `model` loads. A method may first have to make it, or its weights."""
        return next(filter(None, (method.model_folder(self, needs_weights) for method in self.methods)), self.model)

    @property
    def is_served(self) -> bool:
        """Whether a method's generator stands for the model, so that its weights need not be here."""
        return self.generator in method_builtins("generator")

    def as_teacher(self: Any, teacher: str) -> Any:
        """The spec under which another model only samples."""
        own = next(filter(None, (method.as_teacher(self, teacher) for method in self.methods)), None)
        return own or self.model_copy(update={"model": teacher, "stages": "none", "generator": "local"})

    @property
    def other_models(self: Any) -> list[str]:
        """The models that the run uses besides its own."""
        teacher = [self.sft.teacher] if self.sft_steps and self.sft.teacher else []
        return teacher + [model for method in installed_methods() for model in method.other_models(self)]

    def at_step(self: Any, step: int) -> Any:
        """The settings of one GRPO step's rollout, which a method may change as training goes on."""
        return reduce(lambda spec, method: method.at_step(spec, step), self.methods, self)

    def ending_at(self: Any, grpo_steps: int | None) -> Any:
        """The spec of a run as it went, if a callback ended it after that many GRPO steps."""
        return (
            self.model_copy(update={"grpo": self.grpo.model_copy(update={"steps": grpo_steps})}) if grpo_steps else self
        )

    @property
    def active_settings(self: Any) -> set[str]:
        """The values by which this spec has code run, or has a key or weights sent somewhere."""
        flat = self.flat()
        marked = {flat[key] for key, info in spec_fields(type(self)) if RUNS_CODE in info.metadata and flat[key]}
        servers = [*self.other_models, self.vllm.url if self.grpo_steps else None]
        return {*self.user_code, *marked, *(name for name in servers if name and "://" in name)}

    def check_trusted(self, trust: bool = False) -> None:
        """Refuse what a run folder from elsewhere named, unless the user has vouched for it, or does so now."""
        if (folder := self._origin.folder) and trust:
            trust_folder(folder)
        if named := sorted(self.untrusted_settings):
            action = "send requests and your key to" if "://" in named[0] else "run the code of"
            raise untrusted(Path(folder or ""), f"{action} {named[0]}")

    @property
    def untrusted_settings(self) -> set[str]:
        folder, active = self._origin.folder, self._origin.active
        return self.active_settings & active if folder and active and not is_trusted(folder / "spec.yaml") else set()

    def phrase(self: Any, name: str, usual: str) -> str:
        """A phrase for messages and reports: the `usual` one, unless a method in use has its own under `name`."""
        return {key: text for method in self.methods for key, text in method.wording(self).items()}.get(name, usual)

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
        """Whether any of the stages changes the weights."""
        idle = {name for method in self.methods if not method.trains for name in method.builtins["stage"]}
        return bool(self.stage_steps.keys() - idle)

    @property
    def method(self) -> str:
        """What reports call the stage that is not SFT."""
        return self.stages.partition(":")[2] or self.phrase("algorithm", "GRPO")

    @property
    def importance_cap(self) -> float:
        usual = 2.0 if self.generator == "vllm" else 0.0
        return usual if self.grpo.importance_cap is None else self.grpo.importance_cap

    @property
    def eval_max_new_tokens(self) -> int:
        return self.eval.max_new_tokens or self.max_new_tokens

    def flat(self) -> dict[str, Any]:
        """Each dotted key and its value."""
        values = self.model_dump(mode="json")
        paths = {key: key.partition(".") for key, _ in spec_fields(type(self))}
        return {key: values[head][tail] if tail else values[head] for key, (head, _, tail) in paths.items()}

    def identity(self) -> dict[str, Any]:
        """The settings that decide the result. A run resumes whatever the others are."""
        flat = self.flat()
        return {key: flat[key] for key, info in spec_fields(type(self)) if OPERATIONAL not in info.metadata}

    def _repr_html_(self: Any) -> str:
        from zerorl.report.cards import spec_card

        return spec_card(self)


def _method_sections() -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for method in installed_methods():
        for name, section in method.sections.items():
            if extended := sections.get(name) or getattr(CoreSpec.model_fields.get(name), "annotation", None):
                section = create_model(extended.__name__, __base__=(section, extended), __module__=__name__)
                globals()[section.__name__] = section  # Pickle finds a class by its module and name.
            sections[name] = section
    return {name: (section, section()) for name, section in sections.items()}


if TYPE_CHECKING:

    class RunSpec(CoreSpec):
        def __getattr__(self, section: str) -> Any: ...

else:
    _bases = (*filter(None, (method.settings for method in installed_methods())), CoreSpec)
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
