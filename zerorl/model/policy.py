"""A Hugging Face causal model as a policy: which weights train, and the log-probabilities of packed turns."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer

from zerorl.errors import DivergedError
from zerorl.model import attention
from zerorl.model.decoder import Decoder, FusedDecoder, OwnDecoder, can_fuse, own_decoder
from zerorl.model.devices import sent
from zerorl.model.distributed import Processes
from zerorl.model.hardware import Hardware
from zerorl.model.packing import Pack, pack_turns
from zerorl.model.rounding import use_rounding_layers
from zerorl.model.saving import Origin, full_disk_as_oserror, save_weights
from zerorl.model.shared_cache import SharedCache
from zerorl.model.vocabulary import score_tokens
from zerorl.records import Episode, Turn
from zerorl.system.memory import loaded_models
from zerorl.system.progress import say

TOLERANCE = {torch.float32: 2e-3, torch.float16: 0.05, torch.bfloat16: 0.15}
"""The mean difference in log-probability up to which a faster path counts as the same model.

Qwen2.5's keys have biases in the hundreds, so even in float32 the order of a sum moves the fourth decimal.
"""


class Policy:
    """The model, its tokenizer and the hardware that they run on. Dropout is always off."""

    fuses_training = True
    """Whether training may go through the fused decoder."""

    def __init__(self, model: Any, tokenizer: Any, hardware: Hardware, adapter: Any = None) -> None:
        self.model = model.eval()
        loaded_models.add(model)
        if hardware.dtype != torch.float32:
            use_rounding_layers(model)
        self.tokenizer = tokenizer
        self.hardware = hardware
        self.adapter = adapter
        """With LoRA, the PEFT wrapper around `model`."""
        self.origin: Origin | None = None
        self.vocab_size = len(tokenizer)
        """Qwen has more logits than tokens. The spare ones are left out of every distribution."""
        self.processes = Processes()
        self.can_pack = self._probe_packing()
        """Whether it supports prefix-packed attention, in which sequences share their common prefixes."""
        self.fused_agrees: bool | None = None
        """Whether the fused decoder gives this model's probabilities. It is checked when it is first needed."""
        self.graphs_agree: bool | None = None
        """The same for decoding with CUDA graphs."""
        self.padding_agrees: bool | None = None
        """The same for prompts that are padded on the left, if it cannot pack."""
        self.prefill_tokens: int | None = None
        """If set, a model that cannot pack reads a prompt in pieces of this many tokens."""
        self._recomputed = 0

    @property
    def source(self) -> str:
        """What it was loaded from."""
        return self.origin.source if self.origin else self.model.name_or_path

    def describe(self) -> dict[str, Any]:
        return self.hardware.describe() | {"path": "tuned" if self.can_pack else "plain"}

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def pack(self, turns: Sequence[Turn], max_tokens: int | None = None) -> list[Pack]:
        return pack_turns(turns, (max_tokens or self.hardware.batch_tokens()) if self.can_pack else 0)

    def tree(self, pack: Pack) -> attention.Tree:
        return attention.Tree(pack, self.hardware.device, self.hardware.block_tokens)

    @contextmanager
    def decoding(self) -> Iterator[Decoder]:
        """The fastest forward pass that is right for this model. It is for the weights as they are now."""
        self.hardware.tidy_memory()
        if fused := self._fused(FusedDecoder.for_sampling):
            yield fused
        else:
            with own_decoder(self.model, self.hardware) as own:
                yield own

    def hidden(self, pack: Pack, layout: attention.Layout) -> Tensor:
        may_fuse = self.fuses_training and self.hardware.fuses_training
        fused = self._fused(partial(FusedDecoder.for_training, recomputed=self._recomputed)) if may_fuse else None
        decoder: Decoder = fused or OwnDecoder(self.model, self.hardware)
        return decoder.hidden(layout, *self._tensor([[pack.ids], [pack.positions]]))[0]

    def logprobs(self, pack: Pack, temperature: float = 1.0, entropy: bool = False) -> tuple[Tensor, Tensor | None]:
        """The log-probability of each of `pack.targets` and, on request, the entropy there: both [tokens]."""
        return self.scorer(pack, temperature)(entropy)

    def scorer(self, pack: Pack, temperature: float) -> Callable[[bool], tuple[Tensor, Tensor | None]]:
        """Run the model's layers over `pack`. The result applies the head, with or without the entropy."""
        with self.hardware.autocast():
            hidden = self.hidden(pack, self.tree(pack)) if self.can_pack else self._logits(pack)
        head = self.model.get_output_embeddings() if self.can_pack else nn.Identity()

        def score(entropy: bool) -> tuple[Tensor, Tensor | None]:
            with self.hardware.autocast():
                return self._score(hidden, head, pack, temperature, entropy)

        return score

    def turn_logprobs(self, turns: Sequence[Turn], temperature: float, max_tokens: int | None = None) -> list[Tensor]:
        return self._by_turn(turns, max_tokens, lambda pack: self.logprobs(pack, temperature)[0])

    def turn_states(self, turns: Sequence[Turn], max_tokens: int | None = None) -> list[Tensor]:
        """For each turn, the last layer's output before each of its tokens: [tokens, width]."""
        return self._by_turn(turns, max_tokens, lambda pack: self._last_layer(pack)[pack.sources].float())

    def turn_readings(self, turns: Sequence[Turn]) -> list[Tensor]:
        """Those states, each followed by the log-probability that the head gives the token: [tokens, width + 1]."""

        def read(pack: Pack) -> Tensor:
            hidden = self._last_layer(pack)
            logp, _ = self._score(hidden, self.model.get_output_embeddings(), pack)
            return torch.cat([hidden[pack.sources].float(), logp[:, None]], dim=1)

        return self._by_turn(turns, None, read)

    def response_logprobs(self, episodes: Sequence[Episode], temperature: float = 1.0) -> list[Tensor]:
        """For each episode, the log-probability of each token of its response, on the CPU and without a gradient."""
        return [logp.cpu() for logp in self.turn_logprobs([episode.turns[-1] for episode in episodes], temperature)]

    @torch.no_grad()
    def check_finite(self, turn: Turn) -> None:
        if not self.logprobs(self.pack([turn])[0])[0].isfinite().all():
            raise DivergedError("The model's logits are not finite")

    def frozen_copy(self) -> "Policy":
        model = copy.deepcopy(self.model).requires_grad_(False)
        return type(self)(model, self.tokenizer, self.hardware)

    @contextmanager
    def recomputing(self, kept: int = 0) -> Iterator[None]:
        """Checkpoint gradients: all but the last `kept` layers make their activations again in the backward pass."""
        layers = [layer for layer in self.model.modules() if isinstance(layer, GradientCheckpointingLayer)]
        self._recomputed = max(0, len(layers) - kept)
        try:
            for layer in layers[: self._recomputed]:
                vars(layer)["forward"] = partial(checkpoint, layer.forward, use_reentrant=False)
            yield
        finally:
            self._recomputed = 0
            for layer in layers:
                vars(layer).pop("forward", None)

    def probe_ids(self) -> list[int]:
        """A short text on which a faster path is checked."""
        return self.tokenizer("Tom has 3 pears and 14 plums, so he has 17 fruits in all.").input_ids

    @torch.no_grad()
    def agrees(self, turns: Sequence[Turn], logp: Tensor) -> bool:
        """Whether `logp`, for the tokens of one turn after another, is what the model's own forward pass gives."""
        with self.hardware.autocast():
            packs = [pack for turn in turns for pack in pack_turns([turn], 0)]
            plain = torch.cat([self._score(self._logits(pack), nn.Identity(), pack)[0] for pack in packs])
        return bool((logp.to(plain.device) - plain).abs().mean() < TOLERANCE[self.hardware.dtype])

    def save(self, folder: Path) -> None:
        """Write a model that `from_pretrained` loads, which with LoRA is a PEFT adapter. Training can go on."""
        with full_disk_as_oserror():
            save_weights(self.model, self.origin, folder)
            self.tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def _by_turn(self, turns: Sequence[Turn], max_tokens: int | None, read: Callable[[Pack], Tensor]) -> list[Tensor]:
        """`read` gives a row for each of a pack's targets."""
        found: dict[int, Tensor] = {}
        for pack in self.pack(turns, max_tokens):
            with self.hardware.autocast():
                found |= zip(pack.turns, read(pack).split([len(turns[i].ids) for i in pack.turns]), strict=True)
        return [found[i] for i in range(len(turns))]

    def _fused(self, make: Callable[[Any, Hardware], FusedDecoder]) -> FusedDecoder | None:
        if not self.can_pack or self.fused_agrees is False or not can_fuse(self.model):
            return None
        fused = make(self.model, self.hardware)
        self.fused_agrees = self.fused_agrees or self._agrees(fused)
        if not self.fused_agrees:
            say("Warning: the fused decoder does not give this model's probabilities, so its own, slower code runs.")
        return fused if self.fused_agrees else None

    def _last_layer(self, pack: Pack) -> Tensor:
        if self.can_pack:
            return self.hidden(pack, self.tree(pack))
        return self.model.base_model(self._tensor([pack.ids]), use_cache=False).last_hidden_state[0]

    def _tensor(self, values: list[Any]) -> Tensor:
        return sent(values, self.hardware.device)

    def _logits(self, pack: Pack) -> Tensor:
        return self.model(input_ids=self._tensor(pack.ids)[None], use_cache=False).logits[0]

    def _score(
        self,
        hidden: Tensor,
        head: Callable[[Tensor], Tensor],
        pack: Pack,
        temperature: float = 1.0,
        entropy: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        def chunk(sources: Tensor, targets: Tensor) -> Tensor:
            return score_tokens(hidden, head, sources, targets, self.vocab_size, temperature, entropy)

        size = max(1, self.hardware.head_logits // self.vocab_size)
        chunks = list(zip(self._tensor(pack.sources).split(size), self._tensor(pack.targets).split(size), strict=True))
        # All but the last chunk's logits are made again in the backward pass instead of being kept.
        parts = [checkpoint(chunk, *part, use_reentrant=False) for part in chunks[:-1]]
        scores = torch.cat([*parts, chunk(*chunks[-1])], dim=1)
        return scores[0], scores[1] if entropy else None

    def _probe_packing(self) -> bool:
        """Put our attention in, and see whether a packed row then gives this model's own probabilities.

        It does not with ALiBi, chunked attention, recurrent layers, a scaled head, or keys and values of different
        widths. Those run their own forward pass.
        """
        config = self.model.config.get_text_config()
        fits = config._attn_implementation in ("sdpa", attention.NAME) and self.model.is_backend_compatible()
        fits &= set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        if not fits or any(getattr(config, key, None) for key in ("attention_chunk_size", "window_size")):
            return False
        self.model.set_attn_implementation(attention.NAME)
        try:
            return self._agrees(OwnDecoder(self.model, self.hardware))
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError):
            return False

    @torch.no_grad()
    def _agrees(self, decoder: Decoder) -> bool:
        """Whether `decoder` gives a packed row the log-probabilities that the plain model gives its sequences."""
        ids = self.probe_ids()
        turns = [Turn(ids[:3], response, "", "length", 0.0) for response in (ids[3:], ids[:2:-1])]
        (pack,) = pack_turns(turns, 4096)
        layout = SharedCache(2 * len(ids), self.hardware.device).filling(0, pack, tree := self.tree(pack))
        hidden = decoder.hidden(layout, *self._tensor([[pack.ids], [pack.positions]]))[0]
        with self.hardware.autocast():
            packed = self._score(hidden, decoder.head, pack)[0]
        if getattr(self.model.config.get_text_config(), "sliding_window", None) and not any(tree.windows):
            return False  # It keeps its window to its own masks, and this text is too short to show that.
        return self.agrees([turns[i] for i in pack.turns], packed)
