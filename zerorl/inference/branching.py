"""Decoding with as few forward tokens as the batch allows, for a processor that is bound by its arithmetic.

The batch has one row for each distinct prefix, not for each sample. A prompt is read once, its samples share a row
until their tokens differ, and a row leaves the batch when it meets a stop rule.
"""

import math
import re
from random import Random
from typing import Any

import torch
from torch import Tensor

from zerorl.errors import DivergedError
from zerorl.inference.generator import Sampling, decode, stop_reason
from zerorl.inference.prefix_cache import PrefixCache
from zerorl.inference.rows import start_rows
from zerorl.model.decoder import Decoder
from zerorl.model.policy import Policy
from zerorl.model.prompt import Prompt
from zerorl.model.vocabulary import draw_from_rows, truncate


def decode_branching(
    policy: Policy,
    decoder: Decoder,
    turns: list[Any],
    uniform: Tensor,
    sampling: Sampling,
    rules: Prompt,
    cache: PrefixCache | None,
) -> None:
    """Write the tokens of `turns`, all at once. `uniform` is [turns, tokens]."""
    limit, tokenizer, uniform = sampling.max_new_tokens, policy.tokenizer, uniform.to(policy.hardware.device)
    distinct: dict[tuple[int, ...], int] = {}
    row_of = {i: distinct.setdefault(tuple(turn.prompt_ids), len(distinct)) for i, turn in enumerate(turns)}
    prefill: Any = cache.rows if cache else start_rows
    rows = prefill(policy, decoder, list(distinct), len(turns), limit)
    for place in range(limit):
        drawn = _draw(rows.logits, list(row_of.values()), uniform[list(row_of), place], sampling)
        children: dict[tuple[int, int], int] = {}
        for (i, row), (token, logp, entropy) in zip(list(row_of.items()), drawn, strict=True):
            if not math.isfinite(entropy):
                raise DivergedError("The model's logits are not finite")
            turn = turns[i]
            while sampling.banned and _completes(tokenizer, sampling.banned, turn.ids, token):
                rows.logits[row, token] = -torch.inf
                fresh = uniform.new_tensor([Random(f"{uniform[i, place]} {token}").random()])
                ((token, logp, _),) = _draw(rows.logits[row : row + 1], [0], fresh, sampling)
            turn.ids.append(token)
            turn.logprobs.append(round(logp, 6))
            turn.entropy += entropy
            if stop := stop_reason(tokenizer, rules, turn.ids, limit):
                turn.stop, turn.entropy = stop, turn.entropy / len(turn.ids)
                del row_of[i]
                if cache:
                    cache.keep(rows, row, turn.prompt_ids + turn.ids[:-1])
            else:
                row_of[i] = children.setdefault((row, token), len(children))
        if not children:
            return
        rows.select([row for row, _ in children])
        rows.read(torch.tensor([token for _, token in children], device=uniform.device))


def _draw(logits: Tensor, rows: list[int], uniform: Tensor, sampling: Sampling) -> list[tuple[int, float, float]]:
    logits = truncate(logits, sampling.temperature, sampling.top_k, sampling.top_p)
    return list(zip(*(x.tolist() for x in draw_from_rows(logits, rows, uniform, sampling.temperature)), strict=True))


def _completes(tokenizer: Any, banned: re.Pattern[str], ids: list[int], token: int) -> bool:
    """This is judged on text, so that no other way of spelling a phrase in tokens gets through."""
    recent = ids[-32:]
    before = len(decode(tokenizer, recent))
    return any(match.end() > before for match in banned.finditer(decode(tokenizer, [*recent, token])))
