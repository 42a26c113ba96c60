"""A PEFT adapter's folder as `model`. The run starts from its base with the adapter merged in."""

from pathlib import Path
from typing import TYPE_CHECKING

from zerorl.plugins.methods import Method

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class PeftStart(Method):
    def is_used(self, spec: "RunSpec") -> bool:
        return not spec.is_served and Path(spec.model, "adapter_config.json").expanduser().is_file()

    def model_folder(self, spec: "RunSpec", needs_weights: bool) -> str:
        from zerorl.methods.peft_start.merging import merged_model

        return str(merged_model(Path(spec.model).expanduser()))


METHOD = PeftStart()
