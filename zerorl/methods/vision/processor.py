"""An image as token ids.

A model reads an image as a fixed number of tokens, whose embeddings come from its vision encoder. Here each of those
tokens has a negative id of its own, made from the image's name and the token's place. So two prompts have equal ids
only where the model sees the same, and prefix trees, caches and stored episodes need to know nothing about images.
"""

from functools import cached_property
from typing import Any

from PIL import Image
from transformers import AutoConfig, AutoProcessor

from zerorl.extend.running import loading

PLACE_BITS = 11  # With the 52 bits of a name, this fills a 64-bit integer.


class Vision:
    """The small files of a vision-language model."""

    def __init__(self, model: str) -> None:
        self.model, self.image_token = model, AutoConfig.from_pretrained(model, trust_remote_code=False).image_token_id

    @cached_property
    def processor(self) -> Any:
        """Each image is one tile. Cut into tiles, as by default, it would cost SmolVLM 17 times as much."""
        with loading(self.model):
            processor = AutoProcessor.from_pretrained(self.model, trust_remote_code=False)
        processor.image_processor.do_image_splitting = False
        return processor

    def ids(self, name: str) -> list[int]:
        """An image's own tokens, between those with which the model marks its start and its end."""
        first, start = int(name, 16) << PLACE_BITS, self._marked.index(self.image_token)
        return [~(first + i - start) if token == self.image_token else token for i, token in enumerate(self._marked)]

    def load(self, source: str, dtype: Any, device_map: Any) -> Any:
        from zerorl.methods.vision.language_model import load_language_model

        return load_language_model(source, dtype, device_map, self.processor)

    @cached_property
    def _marked(self) -> list[int]:
        blank, text = Image.new("RGB", (64, 64)), str(self.processor.image_token)
        return list(self.processor(text=text, images=[blank], add_special_tokens=False).input_ids[0])
