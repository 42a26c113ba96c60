"""Sample responses with as few forward tokens as the batch allows.

The batch has one row for each distinct prefix, not for each sample. A prompt is read once, its samples share a row
until their tokens differ, and a row leaves the batch when it meets a stop rule.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor

from zerorl.errors import DivergedError
from zerorl.policy.hardware import packed_weights
from zerorl.policy.model import Policy
from zerorl.policy.packing import common_prefix
from zerorl.policy.prompt import Prompt
from zerorl.records import Stop, Turn


def sample(
    policy: Policy,
    prompt: Prompt,
    questions: Sequence[str],
    *,
    samples: int,
    max_new_tokens: int,
    temperature: float,
    seed: int,
    openings: Sequence[list[int]] | None = None,
    banned: re.Pattern[str] | None = None,
    progress: Callable[[int], object] | None = None,
) -> list[list[Turn]]:
    """`samples` turns for each question. Temperature 0 is greedy.

    `openings` are tokens that each question's responses must begin with: they are in a turn's text and its prompt ids.
    A token that would complete a match of `banned` is never drawn.
    """
    prompts = zip(prompt.encode(policy.tokenizer, questions), openings or [[] for _ in questions], strict=True)
    turns = [
        [Turn(ids + opening, [], _text(policy, opening), "length", 0.0) for _ in range(samples)]
        for ids, opening in prompts
    ]
    flat = sorted((turn for group in turns for turn in group), key=lambda turn: len(turn.prompt_ids))
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad(), policy.hardware.autocast(), packed_weights(policy.model, policy.hardware):
        for batch in _batches(policy, flat, max_new_tokens):
            draws = torch.rand(len(batch), max_new_tokens, generator=generator).to(policy.hardware.device)
            _decode(policy, prompt, batch, draws, temperature, banned)
            if progress:
                progress(len(batch))
    for turn in flat:
        written = turn.ids[:-1] if turn.stop == "end_token" else turn.ids
        turn.text += prompt.cut(_text(policy, written))
        turn.entropy /= len(turn.ids)
    return turns


def _text(policy: Policy, ids: list[int]) -> str:
    return policy.tokenizer.decode(ids, clean_up_tokenization_spaces=False)


def _batches(policy: Policy, turns: list[Turn], max_new_tokens: int) -> Iterator[list[Turn]]:
    """Split turns that are sorted by prompt length. A model that cannot pack gets no padding either."""
    if not turns:
        return
    longest = len(turns[-1].prompt_ids) + max_new_tokens
    rows = policy.hardware.sampling_rows(policy.model.config.get_text_config(), longest)
    batch: list[Turn] = []
    for turn in turns:
        if len(batch) == rows or (batch and not policy.can_pack and len(turn.prompt_ids) > len(batch[0].prompt_ids)):
            yield batch
            batch = []
        batch.append(turn)
    yield batch


class _Rows:
    """The model's cache over a changing set of prefixes, and the logits of each one's next token."""

    def __init__(self, policy: Policy, prompts: list[tuple[int, ...]]) -> None:
        self.policy = policy
        self.cache: Any = None
        self.mask = torch.ones(len(prompts), 0, dtype=torch.long, device=policy.hardware.device)  # [rows, seen]
        # An opening common to all prompts, such as few-shot examples, is read once. Padding then goes after it.
        shared = min(common_prefix(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        if policy.can_pack and len(prompts) > 1 and shared >= 8:
            self.mask = self.mask[:1]
            self._read([prompts[0][:shared]])
            self._select([0] * len(prompts))
            prompts = [ids[shared:] for ids in prompts]
        self._read(prompts)

    def extend(self, children: list[tuple[int, int]]) -> None:
        """Replace the rows by `children`: each is a present row and the token that follows it."""
        parents = [row for row, _ in children]
        if parents != list(range(len(self.mask))):
            self._select(parents)
        self._read([(token,) for _, token in children])

    def _select(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self.mask.device)
        self.cache.reorder_cache(index)
        self.mask = self.mask[index]

    def _read(self, rows: Sequence[tuple[int, ...]]) -> None:
        width = max(map(len, rows))
        ids = torch.tensor([(-1,) * (width - len(row)) + row for row in rows], device=self.mask.device)
        self.mask = torch.cat([self.mask, (ids >= 0).long()], dim=1)
        inputs = {"input_ids": ids.clamp(min=0), "cache": self.cache, "use_cache": True}
        model = self.policy.model
        if self.policy.can_pack:
            positions = (self.mask.cumsum(1)[:, -width:] - 1).clamp(min=0)
            output = model.base_model(**inputs, attention_mask=self.mask, position_ids=positions)
            logits = model.get_output_embeddings()(output.last_hidden_state[:, -1])
        else:
            output = model(**inputs, logits_to_keep=1)
            logits = output.logits[:, -1]
        self.cache = output.cache
        self.logits = logits[:, : self.policy.vocab_size].float()  # [rows, vocabulary]


def _decode(
    policy: Policy, prompt: Prompt, turns: list[Turn], draws: Tensor, temperature: float, banned: re.Pattern[str] | None
) -> None:
    """Fill in `turns`. `draws` is [turns, max_new_tokens], uniform in [0, 1)."""
    distinct: dict[tuple[int, ...], int] = {}
    row_of = {i: distinct.setdefault(tuple(turn.prompt_ids), len(distinct)) for i, turn in enumerate(turns)}
    rows = _Rows(policy, list(distinct))
    tail = 1 + max((len(stop.encode()) for stop in prompt.stop), default=0)  # tokens that can hold a stop string

    def stop_reason(ids: list[int]) -> Stop | None:
        if ids[-1] in prompt.end_ids:
            return "end_token"
        text = _text(policy, ids[-tail:]) if prompt.stop else ""
        if any(stop in text for stop in prompt.stop):
            return "stop_string"
        return "length" if len(ids) == draws.shape[1] else None

    for position in range(draws.shape[1]):
        tokens, entropies = _draw(rows.logits, list(row_of.values()), draws[list(row_of), position], temperature)
        children: dict[tuple[int, int], int] = {}
        for (i, row), token in zip(list(row_of.items()), tokens, strict=True):
            while banned and _completes(policy, banned, turns[i].ids, token):
                rows.logits[row, token] = -torch.inf
                fresh = torch.tensor([Random(f"{draws[i, position]} {token}").random()], device=draws.device)
                (token,), _ = _draw(rows.logits[row : row + 1], [0], fresh, temperature)
            turns[i].ids.append(token)
            turns[i].entropy += entropies[row]
            if (row, token) not in children and (stop := stop_reason(turns[i].ids)):
                turns[i].stop = stop
                del row_of[i]
            else:
                row_of[i] = children.setdefault((row, token), len(children))
        if not children:
            return
        rows.extend(list(children))


def _completes(policy: Policy, banned: re.Pattern[str], ids: list[int], token: int) -> bool:
    """Judged on text, so that no other way of spelling a phrase in tokens gets through."""
    recent = ids[-32:]
    before = len(_text(policy, recent))
    return any(match.end() > before for match in banned.finditer(_text(policy, [*recent, token])))


def _draw(logits: Tensor, rows: list[int], draws: Tensor, temperature: float) -> tuple[list[int], list[float]]:
    """A token for each of `rows`, and the entropy of each row of `logits`."""
    logp = (logits / temperature if temperature not in (0, 1) else logits).log_softmax(-1)
    probs = logp.exp()
    entropy = -(probs * logp.clamp_(min=-1e4)).sum(-1)
    if not entropy.isfinite().all():
        raise DivergedError("The model's logits are not finite")
    if temperature == 0:
        return logits.argmax(-1)[rows].tolist(), entropy.tolist()
    cumulative = probs.cumsum(-1)[rows]
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
    return tokens[:, 0].clamp(max=logits.shape[1] - 1).tolist(), entropy.tolist()
