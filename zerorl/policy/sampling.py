"""Sample responses with as few forward tokens as the batch allows.

The batch has one row for each distinct prefix, not for each sample. A prompt is read once, its samples share a row
until their tokens differ, and a row leaves the batch when it meets a stop rule.
"""

import math
import re
from collections.abc import Callable, Sequence
from random import Random
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from zerorl.errors import DivergedError
from zerorl.policy.hardware import is_out_of_memory, packed_weights
from zerorl.policy.model import Policy
from zerorl.policy.prompt import Prompt
from zerorl.policy.rows import PlainRows, TunedRows
from zerorl.records import Stop, Turn

if TYPE_CHECKING:
    from zerorl.policy.recall import Recall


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
    options = {"samples": samples, "max_new_tokens": max_new_tokens, "temperature": temperature, "seed": seed}
    policy.team.tell("sample", (prompt, questions), options | {"openings": openings, "banned": banned})
    prompts = zip(prompt.encode(policy.tokenizer, questions), openings or [[] for _ in questions], strict=True)
    turns = [
        [Turn(ids + opening, [], _text(policy, opening), "length", 0.0) for _ in range(samples)]
        for ids, opening in prompts
    ]
    # Each turn has its own random numbers, so that no way of batching or sharing the work changes a sample.
    order = sorted(range(len(turns)), key=lambda i: len(turns[i][0].prompt_ids))
    draws = torch.rand(len(turns), samples, max_new_tokens, generator=torch.Generator().manual_seed(seed))
    mine = policy.team.mine(order)
    own = draws[policy.team.rank :: policy.team.size].flatten(0, 1)
    fill(policy, prompt, [turn for i in mine for turn in turns[i]], own, temperature, banned, progress)
    for i, group in policy.team.gather([(i, turns[i]) for i in mine]):
        turns[i] = group
    return turns


def fill(
    policy: Policy,
    prompt: Prompt,
    turns: list[Turn],
    draws: Tensor,
    temperature: float,
    banned: re.Pattern[str] | None = None,
    progress: Callable[[int], object] | None = None,
    recall: "Recall | None" = None,
) -> None:
    """Write the responses of `turns`, shortest prompt first. `draws` is [turns, max_new_tokens], uniform in [0, 1)."""
    longest = max((len(turn.prompt_ids) for turn in turns), default=0) + draws.shape[1]
    most = policy.hardware.sampling_rows(policy.model.config.get_text_config(), longest)
    with torch.no_grad(), policy.hardware.autocast(), packed_weights(policy.model, policy.hardware):
        while turns:
            # The plain path has no padding.
            batch = [t for t in turns[:most] if policy.can_pack or len(t.prompt_ids) == len(turns[0].prompt_ids)]
            uniform = draws[: len(batch)].to(policy.hardware.device)
            try:
                _decode(policy, prompt, batch, uniform, temperature, banned, recall)
            except RuntimeError as error:
                if not is_out_of_memory(error) or not (most := len(batch) // 2):
                    raise
                continue
            for turn in batch:
                turn.text += written(policy, prompt, turn)
                turn.entropy /= len(turn.ids)
            turns, draws = turns[len(batch) :], draws[len(batch) :]
            if progress:
                progress(len(batch) * policy.team.size)


def written(policy: Policy, prompt: Prompt, turn: Turn) -> str:
    return prompt.cut(_text(policy, turn.ids[:-1] if turn.stop == "end_token" else turn.ids))


def stop_reason(policy: Policy, prompt: Prompt, ids: list[int], limit: int) -> Stop | None:
    if ids[-1] in prompt.end_ids:
        return "end_token"
    if prompt.stop:
        text = _text(policy, ids[-1 - max(len(stop.encode()) for stop in prompt.stop) :])
        if any(stop in text for stop in prompt.stop):
            return "stop_string"
    return "length" if len(ids) == limit else None


def _text(policy: Policy, ids: list[int]) -> str:
    return policy.tokenizer.decode(ids, clean_up_tokenization_spaces=False)


def _decode(
    policy: Policy,
    prompt: Prompt,
    turns: list[Turn],
    draws: Tensor,
    temperature: float,
    banned: re.Pattern[str] | None,
    recall: "Recall | None",
) -> None:
    """With a stride above 1, that many tokens stay on the device between looks, and each turn has a row of its own."""
    for turn in turns:
        turn.ids, turn.entropy = [], 0.0
    limit, stride = draws.shape[1], 1 if banned else policy.hardware.stride
    distinct: dict[tuple[int, ...], int] = {}
    row_of = {i: distinct.setdefault(tuple(turn.prompt_ids), len(distinct)) for i, turn in enumerate(turns)}
    begin: Any = recall.rows if recall else TunedRows if policy.can_pack else PlainRows
    rows = begin(policy, list(distinct), len(turns), limit)
    for start in range(0, limit, stride):
        first, *further = draws[list(row_of), start : start + stride].T
        drawn = [_draw(rows.logits, list(row_of.values()), first, temperature)]
        if further:
            rows.select(list(row_of.values()))
            row_of = {i: row for row, i in enumerate(row_of)}
        for uniform in further:
            rows.read(drawn[-1][0])
            drawn.append(_draw(rows.logits, slice(None), uniform, temperature))
        tokens, entropies = (torch.stack(columns, dim=1).tolist() for columns in zip(*drawn, strict=True))
        if not math.isfinite(sum(map(sum, entropies))):
            raise DivergedError("The model's logits are not finite")

        children: dict[tuple[int, int], int] = {}
        for (i, row), new, spreads in zip(list(row_of.items()), tokens, entropies, strict=True):
            turn, stop = turns[i], None
            for token, entropy in zip(new, spreads, strict=True):
                while banned and _completes(policy, banned, turn.ids, token):
                    rows.logits[row, token] = -torch.inf
                    fresh = torch.tensor([Random(f"{draws[i, start]} {token}").random()], device=draws.device)
                    token = int(_draw(rows.logits[row : row + 1], [0], fresh, temperature)[0])
                turn.ids.append(token)
                turn.entropy += entropy
                if stop := stop_reason(policy, prompt, turn.ids, limit):
                    break
            if stop:
                turn.stop = stop
                del row_of[i]
                if recall:
                    recall.keep(rows, row, turn.prompt_ids + turn.ids[:-1])
            else:
                row_of[i] = children.setdefault((row, turn.ids[-1]), len(children))
        if not children:
            return
        rows.select([row for row, _ in children])
        rows.read(torch.tensor([token for _, token in children], device=draws.device))


def _completes(policy: Policy, banned: re.Pattern[str], ids: list[int], token: int) -> bool:
    """Judged on text, so that no other way of spelling a phrase in tokens gets through."""
    recent = ids[-32:]
    before = len(_text(policy, recent))
    return any(match.end() > before for match in banned.finditer(_text(policy, [*recent, token])))


def _draw(logits: Tensor, rows: list[int] | slice, draws: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """For each of `rows`, a token and the entropy of the distribution that it came from."""
    logp = (logits / temperature if temperature not in (0, 1) else logits).log_softmax(-1)
    probs = logp.exp()
    entropy = -logp.clamp_(min=-1e4).mul_(probs).sum(-1)[rows]
    if temperature == 0:
        return logits.argmax(-1)[rows], entropy
    cumulative = probs.cumsum_(-1)[rows]
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
    return tokens[:, 0].clamp(max=logits.shape[1] - 1), entropy
