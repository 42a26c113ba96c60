"""Continuous batching: a finished sample's slot goes to the next one that waits.

With a stride of 1, the host sees every token. A prompt's samples then share a row until their tokens differ, which
spares a processor that is bound by its arithmetic.

With a longer stride, a GPU never waits for the host. Each sample has its own row and all shapes are fixed, so a step is
replayed as a CUDA graph. The host checks one stride against the stop rules while the GPU is drawing the next, and
throws away whatever was drawn after a response's end.
"""

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from zerorl.errors import DivergedError
from zerorl.inference import generator
from zerorl.inference.generator import Progress, Sampling, extend_until_stop, response_text
from zerorl.inference.graphs import replaying
from zerorl.inference.readers import Reader, Row
from zerorl.model.devices import sent
from zerorl.model.prompt import Prompt
from zerorl.model.vocabulary import draw_from_rows, draw_tokens, truncate
from zerorl.records import Turn

STRIDE = 16
GRAPH_SIZES = (16, 32, 64, 128, 192, 256, 384, 512, 768)
"""A batch is padded to one of these sizes or to its full size, since each size needs a graph of its own."""
Drawn = list[tuple[Row, int, list[int]]]
"""Each sample's row, its turn and its new tokens."""


def decode(
    reader: Reader,
    turns: list[Turn],
    uniform: Tensor,
    sampling: Sampling,
    rules: Prompt,
    slots: int,
    stride: int,
    progress: Progress = None,
) -> None:
    """Write the responses of `turns`, at most `slots` at a time. `uniform` is [turns, tokens]."""
    policy, limit = reader.policy, sampling.max_new_tokens
    batch, waiting, ended = (
        _Batch(reader, turns, uniform, sampling, slots, stride),
        deque(range(len(turns))),
        set[int](),
    )
    rows: list[Row] = []
    strides: deque[Callable[[], Drawn]] = deque([list] if stride > 1 else [])

    def alike(samples: Iterable[int], key: Callable[[Turn], Hashable]) -> list[list[int]]:
        found: dict[Hashable, list[int]] = {}
        for i in samples:
            found.setdefault(key(turns[i]) if stride == 1 else i, []).append(i)
        return list(found.values())

    with replaying(batch.step, policy.hardware.device) if stride > 1 else nullcontext(batch.step) as step:
        while len(ended) < len(turns):
            before, rows = rows, []
            live = [[i for i in row.turns if i not in ended and row.drawn < limit] for row in before]
            free = deque(sorted(set(range(slots)) - {row.slot for row, own in zip(before, live, strict=True) if own}))
            for line, (row, own) in enumerate(zip(before, live, strict=True)):
                for branch, samples in enumerate(alike(own, lambda turn: turn.ids[-1])):
                    rows.append(Row(samples, free.popleft() if branch else row.slot, row.drawn, line))
            # Each sample is counted as a slot, so that one is free whenever it splits off.
            admitted = [waiting.popleft() for _ in range(min(len(waiting), slots - sum(map(len, live))))]
            rows += [Row(samples, free.popleft()) for samples in alike(admitted, lambda turn: tuple(turn.prompt_ids))]
            reader.follow(before, rows)
            strides.append(batch.start_stride(rows, step) if rows else list)

            for row, i, tokens in strides.popleft()():
                if i not in ended and extend_until_stop(policy.tokenizer, rules, turns[i], tokens, limit):
                    ended.add(i)
                    turns[i].text = response_text(policy.tokenizer, rules, turns[i])
                    reader.finish(row, turns[i])
                    if progress:
                        progress(1)
    batch.record_scores(turns)


class _Batch:
    """The state on the device. It is kept by turn, so that a row is no more than a line of `table`.

    Padding rows belong to one spare turn and one spare slot.
    """

    def __init__(
        self, reader: Reader, turns: list[Turn], uniform: Tensor, sampling: Sampling, slots: int, stride: int
    ) -> None:
        self.reader, self.turns, self.sampling, self.slots, self.stride = reader, turns, sampling, slots, stride
        self.room, device = sampling.max_new_tokens + stride - 1, reader.policy.hardware.device
        self.table = torch.zeros(slots, 5, dtype=torch.long, device=device)
        """For each row, its four spans in the cache and then its first turn."""
        self.samples: list[tuple[int, int]] = []
        """For each sample in the batch, its line of the table and its turn."""
        self.tokens = torch.zeros(len(turns) + 1, self.room + 1, dtype=torch.long, device=device)
        """For each turn, the last token of its prompt and then its response."""
        self.tokens[:-1, 0] = torch.tensor([turn.prompt_ids[-1] for turn in turns])
        self.uniform = pad(uniform.to(device), (0, self.room - uniform.shape[1], 0, 1))
        self.logprobs, self.entropies = torch.zeros_like(self.uniform), torch.zeros_like(self.uniform)

    def step(self, size: int) -> None:
        """Draw one more token for the samples of the first `size` rows."""
        spans, turn, drawn = self.table[:size, :4], self.table[:size, 4], self.table[:size, 3]
        logits = self.reader.logits(spans, self.tokens[turn, drawn][:, None])[:, : self.reader.policy.vocab_size]
        if self.stride > 1:
            tokens, logp, entropy = self._draw(logits, None, self.uniform[turn, drawn])
        else:
            line, turn = turn.new_tensor(self.samples).T
            drawn = drawn[line]
            tokens, logp, entropy = self._draw(logits, [line for line, _ in self.samples], self.uniform[turn, drawn])
            if self.sampling.banned:
                self._redraw_banned(self.sampling.banned, logits, tokens, logp)
        self.tokens[turn, drawn + 1], self.logprobs[turn, drawn], self.entropies[turn, drawn] = tokens, logp, entropy
        spans[:, 3] += 1

    def start_stride(self, rows: list[Row], step: Callable[[int], None]) -> Callable[[], Drawn]:
        """Queue a stride's steps. The result waits for them, and gives their tokens."""
        sizes = (*GRAPH_SIZES, self.slots) if self.stride > 1 else (len(rows),)
        size, device = min(size for size in sizes if size >= len(rows)), self.table.device
        steps = min(self.stride, self.sampling.max_new_tokens - min(row.drawn for row in rows))
        samples = self.samples = [(line, i) for line, row in enumerate(rows) for i in row.turns]
        padded = rows + [Row([len(self.turns)], self.slots)] * (size - len(rows))
        self.table[:size] = sent([(*self.reader.spans(row), row.turns[0]) for row in padded], device)
        for _ in range(steps):
            step(size)
        turn, first = sent([(i, rows[line].drawn + 1) for line, i in samples], device).split(1, dim=1)
        tokens = self.tokens[turn, first + torch.arange(steps, device=device)]
        on_host = tokens.to("cpu", non_blocking=tokens.is_cuda)
        copied = torch.cuda.current_stream(device).record_event() if tokens.is_cuda else None
        for row in rows:
            row.drawn += steps

        def read() -> Drawn:
            if copied:
                copied.synchronize()
            return [(rows[line], i, own) for (line, i), own in zip(samples, on_host.tolist(), strict=True)]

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

    def _draw(self, logits: Tensor, lines: list[int] | None, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        temperature = self.sampling.temperature
        logits = truncate(logits, temperature, self.sampling.top_k, self.sampling.top_p)
        if lines is None:
            return draw_tokens(logits, uniform, temperature)
        return draw_from_rows(logits, lines, uniform, temperature)

    def _redraw_banned(self, banned: re.Pattern[str], logits: Tensor, tokens: Tensor, logp: Tensor) -> None:
        for sample, ((line, i), token) in enumerate(zip(self.samples, tokens.tolist(), strict=True)):
            ids = self.turns[i].ids
            while _completes(self.reader.policy.tokenizer, banned, ids, token):
                if not logits[line].max().isfinite():
                    raise DivergedError("The model's logits are not finite")
                logits[line, token] = -torch.inf
                fresh = self.uniform.new_tensor([Random(f"{self.uniform[i, len(ids)]} {token}").random()])
                (tokens[sample],), (logp[sample],), _ = self._draw(logits[line : line + 1], [0], fresh)
                token = int(tokens[sample])


def _completes(tokenizer: Any, banned: re.Pattern[str], ids: list[int], token: int) -> bool:
    """This is judged on text, so that no other way of spelling a phrase in tokens gets through."""
    recent = ids[-32:]
    before = len(generator.decode(tokenizer, recent))
    return any(match.end() > before for match in banned.finditer(generator.decode(tokenizer, [*recent, token])))
