"""Refuse a setting that would do nothing. Every interface comes here through `load_spec` or a study's plan."""

from collections.abc import Iterable, Mapping
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.plugins.methods import installed_methods, method_builtins
from zerorl.spec.run import RunSpec

IN_EVERY_RELEASE = {"model", "engine", "device", "data.size", "reward.check", "sft.traces", "grpo.clip_low"}
"""Keys of every stored spec, which nobody would set all together by hand."""
SAMPLING = ("grpo.temperature", "grpo.top_p", "grpo.top_k")
"""Pass rates, searches and verifiers sample with these too."""


def refuse_idle(settings: Mapping[str, Any], specs: Iterable[RunSpec], where: str = "") -> None:
    """Raise an error for the first of `settings` that does nothing in any of `specs`. A key may always be unset."""
    if settings.keys() >= IN_EVERY_RELEASE:
        return  # A copy of a whole spec has every key, whether or not its run reads it.
    idle = [idle_settings(spec) for spec in specs]
    for key in (key for key, value in settings.items() if value is not None):
        # Changing the stages of a whole recipe, as for an untrained baseline, may leave its GRPO settings in place.
        if key in SAMPLING or (key.startswith(("grpo.", "callbacks")) and "stages" in settings):
            continue
        name = next((name for name in (key.partition(".")[0], key) if all(name in each for each in idle)), None)
        if name:
            subject = f"{key} does" if name == key else f"The {name} settings do"
            hint = " For TRL's beta, set grpo.kl." if key == "dpo.beta" else ""
            raise ZerorlError(f"{where}{subject} nothing while {idle[0][name]}.{hint}")


def idle_settings(spec: RunSpec) -> dict[str, str]:
    """The sections and the keys that this run does not read, each with the reason and the fix."""
    stages = {"sft", "grpo", *method_builtins("stage")} - set(spec.stages.split("+"))
    idle = {stage: f"stages is {spec.stages}. Add {stage} to stages" for stage in stages}
    if "grpo" in idle:
        idle |= dict.fromkeys(["callbacks", "generator"] if ":" in spec.generator else ["callbacks"], idle["grpo"])
    if spec.grpo.optimizer not in ("adamw", "muon"):
        unread = ["grpo.betas"] if spec.grpo.optimizer == "sgd" else ["grpo.betas", "grpo.weight_decay"]
        idle |= dict.fromkeys(unread, f"grpo.optimizer is {spec.grpo.optimizer}")
    if not spec.lora.rank:
        idle["lora.alpha"] = "lora.rank is 0. Set a rank"
    if not spec.data.pass_rate:
        idle["data.pass_rate_samples"] = "data.pass_rate is not set"
    if not spec.eval.samples:
        idle |= dict.fromkeys(("eval.top_p", "eval.top_k"), "eval.samples is 0")
    for method in installed_methods():
        if method.is_used(spec):  # NLRL's game, for one, is also played without its stage.
            idle = {name: reason for name, reason in idle.items() if name not in method.sections or name == "grpo"}
        else:
            idle |= method.idle_settings(spec)
    return idle
