"""Retrieval by the cosine of sentence embeddings."""

from collections.abc import Sequence
from functools import lru_cache
from threading import Lock

import torch
from transformers import AutoModel, AutoTokenizer

from zerorl.extend.running import loading

MAX_TOKENS = 256  # all-MiniLM-L6-v2 was trained on no more.


class Embedder:
    """It averages a model's last hidden states, as sentence-transformers does for all-MiniLM-L6-v2."""

    def __init__(self, model: str) -> None:
        with loading(model):
            self.tokenizer, self.model = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).float()
        self.embed = lru_cache(2**15)(self._embed)
        self._lock = Lock()  # Environments are stepped from several threads.

    def nearest(self, query: str, texts: Sequence[str], count: int) -> list[int]:
        """The places of the `count` texts that are most like `query`, the nearest first."""
        with self._lock:
            cosines = [float(self.embed(query) @ self.embed(text)) for text in texts]
        return sorted(range(len(texts)), key=lambda place: -cosines[place])[:count]

    @torch.inference_mode()
    def _embed(self, text: str) -> torch.Tensor:
        ids = self.tokenizer(text or ".", truncation=True, max_length=MAX_TOKENS, return_tensors="pt").input_ids
        return torch.nn.functional.normalize(self.model(ids).last_hidden_state[0].mean(0), dim=0)
