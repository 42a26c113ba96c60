"""Refuse a setting that would do nothing. Every interface comes here through `load_spec` or a study's plan."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.spec.run import OWNERS, RunSpec

IN_EVERY_RELEASE = {"model", "engine", "device", "data.size", "reward.check", "sft.traces", "grpo.clip_low"}
"""Keys of every stored spec, which nobody would set all together by hand."""
SAMPLING = ("grpo.temperature", "grpo.top_p", "grpo.top_k")
"""Pass rates, searches and verifiers sample with these too."""


def refuse_idle(settings: Mapping[str, Any], specs: Iterable[RunSpec], where: str = "") -> None:
    """Raise an error for the first of `settings` that does nothing in any of `specs`. A key may always be unset."""
    if settings.keys() >= IN_EVERY_RELEASE:
        return  # A copy of a whole spec has every key, whether or not its run reads it.
    specs = list(specs)
    idle = [idle_settings(spec) for spec in specs]
    for key in (key for key, value in settings.items() if value is not None):
        # Changing the stages of a whole recipe, as for an untrained baseline, may leave its GRPO settings in place.
        if key in SAMPLING or (key.startswith(("grpo.", "budget.", "callbacks")) and "stages" in settings):
            continue
        if key in OWNERS and not any(map(attrgetter(key), specs)):  # This turns the method off, as `tools=[]` does.
            continue
        name = next((name for name in (key.partition(".")[0], key) if all(name in each for each in idle)), None)
        if name:
            subject = f"{key} does" if name == key else f"The {name} settings do"
            hint = " For TRL's beta, set grpo.kl." if key == "dpo.beta" else ""
            raise ZerorlError(f"{where}{subject} nothing {idle[0][name]}.{hint}")


def idle_settings(spec: RunSpec) -> dict[str, str]:
    """The sections and the keys that this run does not read, each with the reason and the fix."""
    unread = registry.names("stage").keys() - set(spec.stages.split("+"))
    # A method may read its stage's section in other stages too, as NLRL does to play its game.
    unread -= {section for method in spec.methods for section in method.sections if section != "grpo"}
    idle = {stage: f"while stages is {spec.stages}. Add {stage} to stages" for stage in unread}
    if "grpo" in idle:
        idle |= dict.fromkeys(["callbacks", "budget", *(["generator"] if ":" in spec.generator else [])], idle["grpo"])
    if spec.grpo.optimizer not in ("adamw", "adamw_8bit", "muon"):
        keys = ["grpo.betas"] if spec.grpo.optimizer == "sgd" else ["grpo.betas", "grpo.weight_decay"]
        idle |= dict.fromkeys(keys, f"while grpo.optimizer is {spec.grpo.optimizer}")
    if not spec.lora.rank:
        idle["lora.alpha"] = "while lora.rank is 0. Set a rank"
    if spec.prompt.style != "chat":
        idle["prompt.template_options"] = f"while prompt.style is {spec.prompt.style}. Set it to chat"
    if not spec.data.pass_rate:
        idle["data.pass_rate_samples"] = "while data.pass_rate is not set"
    if not spec.eval.samples:
        idle |= dict.fromkeys(("eval.top_p", "eval.top_k"), "while eval.samples is 0")
    used = spec.methods
    for key, method in OWNERS.items():
        if method.switch and method not in used:
            idle[key] = f"without {method.switch}"
    return idle
