"""From logits to tokens: drawing them in sampling, and scoring them in training."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from zerorl.model.kernels import has_kernel

BLOCK = 256


@has_kernel("vocabulary")
def draw_tokens(logits: Tensor, uniform: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
    """For each row: the token that its number in `uniform` picks, its log-probability, and the row's entropy."""
    return draw_from_rows(logits, slice(None), uniform, temperature)


@has_kernel("vocabulary", on_gpu=False)
def draw_from_rows(
    logits: Tensor, rows: list[int] | slice, uniform: Tensor, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The same for each of `rows`. A row that is named several times is normalised once."""
    logits = logits.float() if temperature in (0, 1) else logits.float() / temperature
    logp, probs = logits.log_softmax(-1), logits.softmax(-1)
    row = torch.arange(len(logits), device=logits.device)[rows]
    if temperature:  # A running sum over the whole vocabulary is slow, so a block is picked first and then its token.
        blocks = functional.pad(probs, (0, -probs.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
        block, uniform = _pick(blocks.sum(2)[row], uniform)
        tokens = (block * BLOCK + _pick(blocks[row, block], uniform)[0]).clamp(max=logits.shape[1] - 1)
    else:
        tokens = logits.argmax(-1)[row]
    return tokens, logp[row, tokens], -logp.clamp_(min=-1e4).mul_(probs).sum(-1)[row]


def _pick(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """For each row: the entry that its number in [0, 1) falls in, and how far through that entry it falls."""
    ends = weights.cumsum(1)
    point = uniform[:, None] * ends[:, -1:]
    entry = torch.searchsorted(ends, point, right=True).clamp(max=weights.shape[1] - 1)
    through = 1 - (ends.gather(1, entry) - point) / weights.gather(1, entry)
    return entry[:, 0], through[:, 0].clamp(0, 1 - 2**-24)


def truncate(logits: Tensor, temperature: float, top_k: int, top_p: float) -> Tensor:
    """Apply top-k and then top-p, in the order that transformers and vLLM do. Greedy decoding needs neither."""
    if temperature and 0 < top_k < logits.shape[1]:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
    if temperature and top_p < 1:
        probs, order = (logits.float() / temperature).softmax(-1).sort(descending=True)
        beyond = probs.cumsum(-1) - probs >= top_p
        logits = logits.masked_fill(beyond.scatter(1, order, beyond), -torch.inf)
    return logits


@has_kernel("vocabulary")
def score_tokens(
    hidden: Tensor,
    head: Callable[[Tensor], Tensor],
    sources: Tensor,
    targets: Tensor,
    size: int,
    temperature: float,
    entropy: bool,
) -> Tensor:
    """Each target's log-probability among the first `size` logits at its source and, on request, the entropy there.

    The result is [1 or 2, targets].
    """
    places, row = sources.unique(return_inverse=True)
    logits = head(hidden.index_select(0, places))[:, :size].float()
    logp = (logits if temperature == 1 else logits / temperature).log_softmax(-1)  # [places, vocabulary]
    # index_select, since the gradient of plain indexing is summed in no fixed order on a CPU.
    scores = [logp.flatten().index_select(0, row * size + targets)]
    if entropy:
        scores.append(-(logp.exp() * logp).sum(-1).index_select(0, row))
    return torch.stack(scores)
