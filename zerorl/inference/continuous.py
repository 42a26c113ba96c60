"""Continuous batching, for a GPU: a finished row's place goes to the next sample, and the GPU never waits for the host.

All shapes are fixed, so a decoding step is captured as a CUDA graph and costs one launch. Tokens stay on the GPU for a
stride of several steps. The host checks one stride against the stop rules while the GPU is drawing the next, and throws
away whatever was drawn after a response's end.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from zerorl.errors import DivergedError
from zerorl.inference.generator import Progress, Sampling, extend_until_stop
from zerorl.inference.rows import read_prompts
from zerorl.model.decoder import Decoder
from zerorl.model.policy import Policy
from zerorl.model.prompt import Prompt
from zerorl.model.vocabulary import draw_tokens, truncate
from zerorl.records import Turn

STRIDE = 16
BATCH_SIZES = (8, 16, 32, 64, 96, 128, 192, 256, 384, 512, 768)
"""A batch is padded to one of these sizes or to its full size, since each size needs a graph of its own."""


@dataclass
class _Row:
    turn: int
    slot: int
    """Which part of the cache holds its response."""
    drawn: int = 0
    """The tokens that the GPU has been told to draw. The host may not have seen the last of them yet."""


def decode_continuously(
    policy: Policy,
    decoder: Decoder,
    turns: list[Turn],
    uniform: Tensor,
    sampling: Sampling,
    rules: Prompt,
    most_rows: int,
    progress: Progress = None,
) -> None:
    """Write the tokens of `turns`, at most `most_rows` at a time. `uniform` is [turns, tokens]."""
    limit, slots = sampling.max_new_tokens, min(most_rows, len(turns))
    batch = _Batch(policy, decoder, [turn.prompt_ids for turn in turns], uniform, sampling, slots)
    waiting, ended = deque(range(len(turns))), set[int]()
    rows: list[_Row] = []
    read_last_stride: Callable[[], list[tuple[int, list[int]]]] = list
    with _replaying(batch.step, policy.hardware.device) as step:
        while len(ended) < len(turns):
            rows = [row for row in rows if row.turn not in ended and row.drawn < limit]
            free = sorted(set(range(slots)) - {row.slot for row in rows})
            rows += [_Row(waiting.popleft(), slot) for slot in free[: len(waiting)]]
            read_this_stride = batch.start_stride(rows, step) if rows else list

            before = len(ended)
            for i, tokens in read_last_stride():
                if i not in ended and extend_until_stop(policy.tokenizer, rules, turns[i], tokens, limit):
                    ended.add(i)
            if progress:
                progress(len(ended) - before)
            read_last_stride = read_this_stride
    batch.record_scores(turns)


class _Batch:
    """The state on the device. It is kept by turn, so that a row is no more than a line of `table`.

    A prompt's last token is read as the first step of each of its samples, so a new row needs no work of its own.
    Padding rows belong to one spare turn and one spare slot.
    """

    def __init__(
        self,
        policy: Policy,
        decoder: Decoder,
        prompts: Sequence[list[int]],
        uniform: Tensor,
        sampling: Sampling,
        slots: int,
    ) -> None:
        self.policy, self.decoder, self.sampling, self.slots = policy, decoder, sampling, slots
        self.room, device = math.ceil(sampling.max_new_tokens / STRIDE) * STRIDE, policy.hardware.device
        distinct = list(dict.fromkeys(map(tuple, prompts)))
        self.cache, places, _ = read_prompts(policy, decoder, distinct, (slots + 1) * self.room)
        starts = dict(zip(distinct, places, strict=True))
        self.prompt_spans = [(starts[tuple(ids)], len(ids) - 1) for ids in prompts] + [(0, 0)]

        self.table = torch.zeros(slots, 5, dtype=torch.long, device=device)
        """For each row, its four spans in the cache and then its turn."""
        self.tokens = torch.zeros(len(prompts) + 1, self.room + 1, dtype=torch.long, device=device)
        """For each turn, the last token of its prompt and then its response."""
        self.tokens[:-1, 0] = torch.tensor([ids[-1] for ids in prompts])
        self.uniform = pad(uniform.to(device), (0, self.room - uniform.shape[1], 0, 1))
        self.logprobs, self.entropies = torch.zeros_like(self.uniform), torch.zeros_like(self.uniform)

    def step(self, size: int) -> None:
        """Draw one more token in each of the first `size` rows."""
        spans, turn, sampling = self.table[:size, :4], self.table[:size, 4], self.sampling
        prompt_length, drawn = spans[:, 1], spans[:, 3]
        ids, positions = self.tokens[turn, drawn][:, None], (prompt_length + drawn)[:, None]
        hidden = self.decoder.hidden(self.cache.decoding(spans), ids, positions)[:, 0]
        logits = self.decoder.head(hidden)[:, : self.policy.vocab_size]
        logits = truncate(logits, sampling.temperature, sampling.top_k, sampling.top_p)
        tokens, logp, entropy = draw_tokens(logits, self.uniform[turn, drawn], sampling.temperature)
        self.logprobs[turn, drawn], self.entropies[turn, drawn] = logp, entropy
        drawn += 1
        self.tokens[turn, drawn] = tokens

    def start_stride(self, rows: list[_Row], step: Callable[[int], None]) -> Callable[[], list[tuple[int, list[int]]]]:
        """Queue a stride's steps. The result waits for them, and gives each row's turn with its new tokens."""
        size = min(size for size in (*BATCH_SIZES, self.slots) if size >= len(rows))
        steps = min(STRIDE, self.sampling.max_new_tokens - min(row.drawn for row in rows))
        turns = [row.turn for row in rows]
        padded = rows + [_Row(len(self.tokens) - 1, self.slots)] * (size - len(rows))
        lines = [(*self.prompt_spans[row.turn], row.slot * self.room, row.drawn, row.turn) for row in padded]
        self.table[:size].copy_(torch.tensor(lines, pin_memory=self.table.is_cuda), non_blocking=True)
        for _ in range(steps):
            step(size)
        for row in rows:
            row.drawn += steps
        drawn, turn = self.table[: len(rows), 3:].split(1, dim=1)
        tokens = self.tokens[turn, drawn - torch.arange(steps - 1, -1, -1, device=drawn.device)]
        on_host = tokens.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream().record_event() if tokens.is_cuda else None

        def read() -> list[tuple[int, list[int]]]:
            if copied:
                copied.synchronize()
            return list(zip(turns, on_host.tolist(), strict=True))

        return read

    def record_scores(self, turns: list[Turn]) -> None:
        lengths = torch.tensor([len(turn.ids) for turn in turns], device=self.tokens.device)
        is_kept = torch.arange(self.room, device=lengths.device) < lengths[:, None]
        entropies = self.entropies[:-1].where(is_kept, 0).sum(1) / lengths
        if not entropies.isfinite().all():
            raise DivergedError("The model's logits are not finite")
        logprobs = self.logprobs[:-1][is_kept].double().round(decimals=6).cpu().split(lengths.tolist())
        for turn, logp, entropy in zip(turns, logprobs, entropies.tolist(), strict=True):
            turn.logprobs, turn.entropy = logp.tolist(), entropy


@contextmanager
def _replaying(step: Callable[[int], None], device: torch.device) -> Iterator[Callable[[int], None]]:
    """`step`, captured as a CUDA graph for each size. Its first call at a size runs as it is, and compiles kernels."""
    if device.type != "cuda":
        yield step
        return
    graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def replay(size: int) -> None:
        if size in graphs:
            return graphs[size].replay()
        step(size)
        graphs[size] = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's, may go on calling CUDA during a capture.
        with torch.cuda.graph(graphs[size], pool, _capture_stream(device), capture_error_mode="thread_local"):
            step(size)

    with torch.cuda.device(device):
        pool = torch.cuda.graph_pool_handle()
        try:
            yield replay
        finally:
            graphs.clear()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has met, so every capture uses the same one."""
    return torch.cuda.Stream(device)
