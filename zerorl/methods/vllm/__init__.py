"""`generator=vllm`: a vLLM server samples GRPO's rollouts."""

from typing import Annotated

from zerorl.extend import OPERATIONAL, RUNS_CODE, Method, RunSpec, Section, Text, ZerorlError, matching

Address = Annotated[str, matching(r"https?://\S+", "an address such as http://127.0.0.1:8000")]


class VllmSpec(Section):
    url: Annotated[Address | None, OPERATIONAL, RUNS_CODE] = None
    """A running vLLM server, whose weights the run overwrites. Default: start one on the trainer's own device."""
    weights_folder: Annotated[Text | None, OPERATIONAL] = None
    """Where the weights are written for the server to read. Default: the system's temporary folder."""
    overlap: bool = False
    """Have the server at `url` sample the next rollout during this update, from weights that are one step old."""


class Vllm(Method):
    sections = {"vllm": VllmSpec}
    provides = {"generator": {"vllm": ".generator:VllmGenerator"}, "engine": ".overlap:take_steps"}
    switch = "generator=vllm and a GRPO stage"

    def is_used(self, spec: RunSpec) -> bool:
        return spec.generator == "vllm" and bool(spec.grpo_steps)

    def validate(self, spec: RunSpec) -> None:
        if self.is_used(spec) and spec.vllm.overlap and not spec.vllm.url:
            raise ZerorlError("vllm.overlap needs a server on another device. Start one, and set vllm.url.")
        if self.is_used(spec) and spec.lora.quantize and spec.grpo_steps:
            raise ZerorlError("vLLM would sample from other weights than the 4-bit ones. Set generator=local.")
        if spec.vllm.overlap and (spec.grpo.sampler or spec.grpo.collect):
            raise ZerorlError(
                "vllm.overlap samples a step ahead, which grpo.sampler and grpo.collect cannot. Unset it."
            )

    def check(self, spec: RunSpec) -> None:
        if self.is_used(spec):
            from zerorl.methods.vllm.server import check_settings

            check_settings(spec.vllm)


METHOD = Vllm()
