"""A PEFT adapter other than plain LoRA, such as DoRA, as `model`. The run starts from its base with it merged in."""

from zerorl.extend import Method, RunSpec
from zerorl.extend.system import is_adapter, plain_lora


class PeftStart(Method):
    provides = {"model": ".merging:MergedModel"}

    def is_used(self, spec: RunSpec) -> bool:
        return not spec.is_served and is_adapter(spec.model) and not plain_lora(spec.model)


METHOD = PeftStart()
