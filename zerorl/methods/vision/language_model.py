"""The language model inside a vision-language model, as a causal model that also reads images' token ids.

The vision encoder and its connector are frozen. So an image is encoded once, however many samples and steps read it.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from zerorl.extend.system import NAME_DIGITS, open_image
from zerorl.methods.vision.processor import PLACE_BITS

KEPT_BYTES = 2**30
"""The embeddings of the latest images are kept up to this size. For SmolVLM-256M, that is 7,000 images."""


class Encoder:
    """The rest of the model. It is no module, so that it stays out of the optimiser, LoRA and checkpoints."""

    def __init__(self, whole: Any, processor: Any) -> None:
        self.whole, self.processor = whole, processor
        self.parts = nn.ModuleList([whole.model.vision_model, whole.model.connector]).float().requires_grad_(False)
        image_bytes = 4 * whole.model.image_seq_len * whole.config.text_config.hidden_size
        self.embeddings = lru_cache(KEPT_BYTES // image_bytes)(self._encode)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _encode(self, key: int, device: torch.device) -> Tensor:
        """[tokens, width], on the CPU."""
        inputs = self.processor.image_processor([[open_image(f"{key:0{NAME_DIGITS}x}")]], return_tensors="pt")
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            self.parts.to(device)
            pixels = (inputs[name].to(device) for name in ("pixel_values", "pixel_attention_mask"))
            return self.whole.get_image_features(*pixels, return_dict=True).pooler_output[0].cpu()


class ImageEmbedding(nn.Embedding):
    """The embedding of a negative id is the encoder's."""

    encoder: Encoder

    def forward(self, input: Tensor) -> Tensor:
        # A CUDA graph holds a decoding step, which reads only text.
        if (input.is_cuda and torch.cuda.is_current_stream_capturing()) or not (is_image := input < 0).any():
            return super().forward(input)
        codes, embedded = ~input[is_image], super().forward(input.clamp(min=0))
        keys, image = (codes >> PLACE_BITS).unique(return_inverse=True)
        images = torch.stack([self.encoder.embeddings(key, input.device) for key in keys.tolist()]).to(embedded)
        return embedded.index_put((is_image,), images[image, codes % 2**PLACE_BITS])


def load_language_model(source: str, dtype: torch.dtype, device_map: Any, processor: Any) -> Any:
    whole = AutoModelForImageTextToText.from_pretrained(source, dtype=dtype, device_map=device_map)
    config = whole.model.text_model.config
    with torch.device("meta"):
        model: Any = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.model, model.lm_head, model.generation_config = whole.model.text_model, whole.lm_head, whole.generation_config
    model.config, model.name_or_path, config.name_or_path = config, source, source
    embedding = model.get_input_embeddings()
    embedding.__class__, embedding.encoder = ImageEmbedding, Encoder(whole, processor)
    model.save_whole, model.saved_base = save_whole, "model.text_model"
    return model


def save_whole(model: Any, folder: Path, **options: Any) -> None:
    """Write the vision-language model of which `model` is the language model."""
    encoder = model.get_input_embeddings().encoder
    encoder.whole.save_pretrained(folder, **options)
    encoder.processor.save_pretrained(folder)
