"""Find out whether a model reads images. How it does is up to a method."""

import json
from functools import lru_cache
from typing import Any

from zerorl.plugins import registry
from zerorl.system.digests import config_file


@lru_cache(maxsize=16)
def vision_of(model: str) -> Any:
    """None for a model that reads only text. Otherwise an object with two methods.

    `ids(name)` gives an image's token ids, and `load(source, dtype, device_map)` a causal model that reads them. That
    model may have a function `save_whole`, in place of `save_pretrained`, and `saved_base`, its layers' name there.
    """
    kind = json.loads(config_file(model).read_text(encoding="utf-8")).get("model_type")
    return registry.find("vision", kind)(model) if kind in registry.names("vision") else None
