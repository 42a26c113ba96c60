"""RL on a vision-language model, with a counting task and a game that are given as images."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.errors import ZerorlError
from zerorl.plugins.methods import Method
from zerorl.system.digests import config_file

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class VisionMethod(Method):
    builtins: ClassVar[dict[str, Any]] = {
        "source": {"images": "zerorl.methods.vision.counting:generate"},
        "environment": {"numberline": "zerorl.methods.vision.numberline:NumberLine"},
    }

    def check(self, spec: "RunSpec") -> None:
        usual = {"engine": "zerorl", "generator": "local", "sharded": False}
        other = [key for key, value in usual.items() if getattr(spec, key) != value]
        if other and self.vision(spec.pretrained()):
            raise ZerorlError(
                f"{other[0]}={str(getattr(spec, other[0])).lower()} cannot run a vision-language model. "
                f"Set {other[0]}={str(usual[other[0]]).lower()}."
            )

    def vision(self, model: str) -> Any:
        return _open_vision(model)


@lru_cache(maxsize=16)
def _open_vision(model: str) -> Any:
    from zerorl.policy.pretrained import loading

    with loading(model):
        config = json.loads(config_file(model).read_text(encoding="utf-8"))
    if config.get("model_type") != "idefics3":
        return None
    from transformers import AutoConfig

    from zerorl.methods.vision.processor import Vision

    return Vision(model, AutoConfig.from_pretrained(model, trust_remote_code=False).image_token_id)


METHOD = VisionMethod()
