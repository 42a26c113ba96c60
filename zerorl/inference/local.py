"""Sample from a policy in this process: share the work out, cut it into batches, and choose their reader."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor

from zerorl.errors import brief
from zerorl.inference import scheduler
from zerorl.inference.generator import Progress, Sampling
from zerorl.inference.prefix_cache import PrefixCache
from zerorl.inference.readers import PackedReader, PlainReader, Reader
from zerorl.model.decoder import Decoder, FusedDecoder
from zerorl.model.hardware import is_out_of_memory
from zerorl.model.policy import Policy
from zerorl.model.prompt import Prompt
from zerorl.records import Turn
from zerorl.system.progress import say

MOST_REFILLS = 16  # A batch holds up to this many turns for each of its slots.
PROBE_TOKENS = 8


class LocalGenerator:
    def __init__(self, policy: Policy) -> None:
        self.cache: PrefixCache | None = None
        self.decoder: Decoder | None = None
        """It is kept from call to call only while prefixes are cached, since the weights cannot change then."""
        self.sync(policy)

    def sync(self, policy: Policy) -> None:
        """Sample from `policy` from now on. Each call reads its weights anew, so there is nothing to copy."""
        self.policy, self.tokenizer = policy, policy.tokenizer

    def release(self) -> None:
        """Give up the device's memory, which an update is about to need. Here each call frees its own."""

    def describe(self) -> dict[str, Any]:
        return self.policy.describe()

    @contextmanager
    def caching_prefixes(self, spare: int = 0) -> Iterator[None]:
        """Let each call reuse the keys and values of the call before it, and of `spare` earlier sequences."""
        self.cache = PrefixCache(spare) if self.policy.can_pack else None
        try:
            with self.policy.decoding() as self.decoder:
                yield
        finally:
            self.cache = self.decoder = None

    def batch_size(self, length: int) -> int:
        """How many sequences of `length` tokens are decoded at once."""
        policy = self.policy
        return policy.hardware.sampling_rows(policy.model.config.get_text_config(), length, refills=policy.can_pack)

    def generate(
        self, prompts: Sequence[Sequence[int]], sampling: Sampling, stop_rules: Prompt, progress: Progress = None
    ) -> list[Turn]:
        turns = [Turn(list(ids), [], "", "length", 0.0) for ids in prompts]
        order = sorted(range(len(turns)), key=lambda i: len(prompts[i]))
        # Each turn has its own random numbers, so that no way of batching or sharing the work changes a sample.
        uniform = _uniform_numbers(sampling, order)
        if self.cache:  # The cache is this process's own, so the work is not shared.
            self.cache.advance()
            self._fill([turns[i] for i in order], uniform, sampling, stop_rules, progress)
            return turns
        processes = self.policy.processes
        processes.broadcast_call("generate", prompts, sampling, stop_rules)
        by_prompt = [list(places) for _, places in groupby(range(len(order)), lambda place: prompts[order[place]])]
        mine = [place for places in processes.shard(by_prompt) for place in places]
        self._fill([turns[order[place]] for place in mine], uniform[mine], sampling, stop_rules, progress)
        for i, turn in processes.all_gather([(order[place], turns[order[place]]) for place in mine]):
            turns[i] = turn
        return turns

    def _fill(self, turns: list[Turn], uniform: Tensor, sampling: Sampling, rules: Prompt, progress: Progress) -> None:
        """Write the responses of `turns`, whose prompts are in order of length. `uniform` is [turns, tokens]."""
        policy, limit = self.policy, sampling.max_new_tokens

        def report(count: int) -> None:
            if progress:
                progress(count * (1 if self.cache else policy.processes.size))

        with nullcontext(self.decoder) if self.decoder else policy.decoding() as decoder, torch.inference_mode():
            captures = self._can_capture(decoder)
            uses_kernel = captures if policy.hardware.captures_graphs else policy.hardware.device.type == "cpu"
            stride = scheduler.STRIDE if captures and not self.cache and not sampling.banned else 1
            longest = max((len(turn.prompt_ids) for turn in turns), default=0)
            size = self.batch_size(longest + limit)
            while turns:
                if policy.can_pack:
                    batch = _with_prompt_tokens(turns[: MOST_REFILLS * size], size * (longest + limit // 2))
                elif self._can_pad():
                    batch = _with_little_padding(turns[:size], limit // 2)
                else:
                    batch = [turn for turn in turns[:size] if len(turn.prompt_ids) == len(turns[0].prompt_ids)]
                for turn in batch:
                    turn.ids, turn.logprobs, turn.entropy = [], [], 0.0
                try:
                    slots, room = min(size, len(batch)), math.ceil(limit / stride) * stride
                    scheduler.decode(
                        self._reader(decoder, batch, slots, room, uses_kernel),
                        batch,
                        uniform[: len(batch)],
                        sampling,
                        rules,
                        slots,
                        stride,
                        report,
                    )
                except RuntimeError as error:
                    if not is_out_of_memory(error) or not (size := min(size, len(batch)) // 2):
                        raise
                    continue
                turns, uniform = turns[len(batch) :], uniform[len(batch) :]

    def _reader(self, decoder: Decoder, turns: list[Turn], slots: int, room: int, uses_kernel: bool) -> Reader:
        if not self.policy.can_pack:
            return PlainReader(self.policy, turns)
        return PackedReader(self.policy, decoder, turns, slots, room, uses_kernel, self.cache)

    def _can_pad(self) -> bool:
        """Whether padding changes nothing: neither which token it is, nor the probabilities of a few samples."""
        policy = self.policy
        if policy.padding_agrees is None:
            try:
                first, second = (self._probe(partial(PlainReader, policy, pad_id=pad), 3, 1) for pad in (1, 2))
            except (TypeError, ValueError, RuntimeError):
                first = second = []
            logp, again = (torch.tensor([x for turn in turns for x in turn.logprobs]) for turns in (first, second))
            policy.padding_agrees = (
                bool(first) and torch.allclose(logp, again, atol=1e-4) and policy.agrees(first, logp)
            )
        return policy.padding_agrees

    def _can_capture(self, decoder: Decoder) -> bool:
        """When the hardware and the model first allow CUDA graphs, a few samples are held to the plain model."""
        policy = self.policy
        if not (policy.hardware.captures_graphs and isinstance(decoder, FusedDecoder) and decoder.is_capturable):
            return False
        if policy.graphs_agree is None:
            fault = self._probe_graphs(decoder)
            policy.graphs_agree = not fault
            if fault:
                say(f"Warning: decoding with CUDA graphs {fault}, so a slower way samples.")
        return policy.graphs_agree

    def _probe_graphs(self, decoder: Decoder) -> str | None:
        slots, stride = 2, scheduler.STRIDE
        reader = partial(PackedReader, self.policy, decoder, slots=slots, room=PROBE_TOKENS + stride, uses_kernel=True)
        try:
            turns = self._probe(reader, slots, stride)
        except Exception as error:  # Triton has its own types of error, such as for a head that is too wide.
            return f"fails here ({brief(error)})"
        logp = torch.tensor([own for turn in turns for own in turn.logprobs])
        return None if self.policy.agrees(turns, logp) else "does not give this model's probabilities"

    def _probe(self, reader: Callable[[list[Turn]], Reader], slots: int, stride: int) -> list[Any]:
        """Three short samples, of prompts of two lengths."""
        ids, sampling = self.policy.probe_ids(), Sampling(PROBE_TOKENS, 1.0)
        turns = [Turn(prompt, [], "", "length", 0.0) for prompt in (ids[:3], ids, ids)]
        uniform, never_stops = _uniform_numbers(sampling, [0, 1, 2]), Prompt("plain", "", "", (), ())
        scheduler.decode(reader(turns), turns, uniform, sampling, never_stops, slots, stride)
        return turns


def _with_prompt_tokens(turns: list[Turn], most: int) -> list[Turn]:
    """The first of `turns`, for as long as their distinct prompts take no more than `most` tokens."""
    seen = set()
    for count, turn in enumerate(turns):
        if (prompt := tuple(turn.prompt_ids)) not in seen and (most := most - len(prompt)) < 0:
            return turns[:count]
        seen.add(prompt)
    return turns


def _with_little_padding(turns: list[Turn], response_tokens: int) -> list[Turn]:
    """The first of `turns`, which are in order of length, for as long as padding adds no more than half to them."""
    lengths = [len(turn.prompt_ids) + response_tokens for turn in turns]
    fitting = (count for count, total in enumerate(accumulate(lengths), 1) if count * lengths[count - 1] <= 1.5 * total)
    return turns[: max(fitting)]


def _uniform_numbers(sampling: Sampling, order: list[int]) -> Tensor:
    """A number in [0, 1) for each token of each prompt in `order`: [prompts, max_new_tokens]."""

    def numbers(seed: int, count: int) -> Tensor:
        return torch.rand(count, sampling.max_new_tokens, generator=torch.Generator().manual_seed(seed))

    if isinstance(sampling.seed, Sequence):
        return torch.cat([numbers(sampling.seed[i], 1) for i in order])
    return numbers(sampling.seed, len(order))
