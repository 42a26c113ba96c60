"""A PEFT adapter's folder as `model`. The run starts from its base with the adapter merged in."""

from pathlib import Path

from zerorl.extend import Method, RunSpec


class PeftStart(Method):
    provides = {"model": ".merging:MergedModel"}

    def is_used(self, spec: RunSpec) -> bool:
        return not spec.is_served and Path(spec.model, "adapter_config.json").expanduser().is_file()


METHOD = PeftStart()
