"""Every setting of a run, each explained once. The CLI's help and the docs' table come from here."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from zerorl.spec.evaluation import EvalSpec, ReflectionSpec, SearchSpec, VerifierSpec
from zerorl.spec.section import Section, Text, matching
from zerorl.spec.task import AgentSpec, DataSpec, PromptSpec, RewardSpec
from zerorl.spec.training import DpoSpec, GrpoSpec, LoraSpec, SftSpec


class RunSpec(Section):
    """Everything that decides a run's result."""

    model: Text = "HuggingFaceTB/SmolLM2-135M"
    """A causal language model: a Hugging Face id or a folder."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the order of problems, the sampling and the adapters."""
    stages: Literal["none", "sft", "grpo", "dpo", "sft+grpo", "sft+dpo"] = "grpo"
    """What trains the model: none, sft, grpo, dpo, sft+grpo or sft+dpo."""
    recipe: Literal["grpo", "dr-grpo", "dapo", "gspo", "rloo", "ppo"] | None = None
    """Sets the loss's keys as in grpo, dr-grpo, dapo, gspo, rloo or ppo. Keys given beside it or later win."""
    max_new_tokens: int = Field(48, ge=1)
    """Length limit of a response."""
    checkpoint_every: int = Field(10, ge=1)
    """Steps between checkpoints."""
    device: Annotated[str, matching(r"auto|cpu|mps|cuda(:\d+)?", "auto, cpu, mps, cuda or cuda:N")] = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    freeze_embeddings: bool = False
    """Leave the input embeddings and the output head untrained."""
    batch_tokens: int | None = Field(None, ge=1)
    """Tokens in one training pass; halved if memory runs out. Default: 4096, or 512 to 1280 on a CPU."""
    processes: int = Field(1, ge=1, le=64)
    """Processes on this machine that share each GRPO step, each with a GPU of its own or a share of the cores."""
    engine: Literal["zerorl", "trl", "trl-vllm"] = "zerorl"
    """What takes the GRPO steps: zerorl, trl for TRL's trainer, or trl-vllm for that with vLLM's sampling."""
    log_to: Literal["tensorboard", "wandb"] | None = None
    """Also send the metrics to tensorboard, in the run folder, or to wandb."""
    lora: LoraSpec = LoraSpec()
    data: DataSpec = DataSpec()
    prompt: PromptSpec = PromptSpec()
    reward: RewardSpec = RewardSpec()
    sft: SftSpec = SftSpec()
    grpo: GrpoSpec = GrpoSpec()
    dpo: DpoSpec = DpoSpec()
    eval: EvalSpec = EvalSpec()
    search: SearchSpec = SearchSpec()
    verifier: VerifierSpec = VerifierSpec()
    reflection: ReflectionSpec = ReflectionSpec()
    agent: AgentSpec = AgentSpec()

    @field_validator("reflection")
    @classmethod
    def _has_samples(cls, reflection: ReflectionSpec, info: ValidationInfo) -> ReflectionSpec:
        if reflection.probes and "eval" in info.data and not info.data["eval"].samples:
            raise ValueError("reflection.probes needs eval.samples of 1 or more")
        return reflection

    @field_validator("agent")
    @classmethod
    def _has_effect(cls, agent: AgentSpec, info: ValidationInfo) -> AgentSpec:
        if not agent.env and agent != AgentSpec():
            raise ValueError("they do nothing without agent.env")
        if agent.coso and "grpo" in info.data and not info.data["grpo"].entropy:
            raise ValueError("agent.coso shares out the entropy bonus, so set grpo.entropy")
        if agent.method != "grpo" and "grpo" in info.data and info.data["grpo"].advantage == "gae":
            raise ValueError(f"grpo.advantage=gae takes the place of agent.method={agent.method}")
        return agent

    @property
    def own_code(self) -> list[str]:
        """The user's functions and classes that the run calls, as `module:name`."""
        return [name for name in (*self.reward.custom, self.agent.env) if name and ":" in name]

    @property
    def sft_steps(self) -> int:
        return self.sft.steps if "sft" in self.stages else 0

    @property
    def grpo_steps(self) -> int:
        return self.grpo.steps if "grpo" in self.stages else 0

    @property
    def dpo_steps(self) -> int:
        return self.dpo.steps if "dpo" in self.stages else 0

    @property
    def method(self) -> str:
        """The name of the stage that is not SFT."""
        usual = "DPO" if self.dpo_steps else "PPO" if self.grpo.advantage == "gae" else None
        return usual or {"grpo": "GRPO", "gigpo": "GiGPO", "rlvmr": "RLVMR"}[self.agent.method]

    @property
    def last_step(self) -> int:
        """Steps are counted through both stages, SFT's first."""
        return self.sft_steps + self.grpo_steps + self.dpo_steps

    def flat(self) -> dict[str, Any]:
        """Each dotted key and its value."""
        values = self.model_dump(mode="json")
        paths = {key: key.partition(".") for key, _ in spec_fields()}
        return {key: values[head][tail] if tail else values[head] for key, (head, _, tail) in paths.items()}

    def _repr_html_(self) -> str:
        from zerorl.report.cards import spec_card

        return spec_card(self)


def spec_fields(section: type[Section] = RunSpec, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each dotted key and its definition."""
    for name, info in section.model_fields.items():
        if isinstance(info.default, Section):
            yield from spec_fields(type(info.default), f"{prefix}{name}.")
        else:
            yield prefix + name, info
