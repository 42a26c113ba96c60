"""An agent's reply: one thought, then one action."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from zerorl.extend import Turn

TAGS = {"react": ("think",), "meta": ("planning", "explore", "reflection", "monitor")}
END = "</action>"
_TEXT = rf"(?:(?!</?(?:action|{'|'.join(TAGS['react'] + TAGS['meta'])})>).)*"
_ACTION = re.compile(rf"<action>({_TEXT}){END}", re.DOTALL)
_REPLY = re.compile(rf"\s*<(\w+)>({_TEXT})</\1>\s*<action>{_TEXT}{END}\s*", re.DOTALL)
_CHINESE = re.compile("[\u4e00-\u9fff]")  # RLVMR's rule against Qwen's changes of language


class Reply(NamedTuple):
    tag: str | None
    """The tag around the thought, or None if the reply is malformed."""
    thought: str
    action: str | None
    """The action, which is carried out even if the rest is malformed."""


def parse(text: str, style: str, case_sensitive: bool = False) -> Reply:
    found, whole = _ACTION.search(text), _REPLY.fullmatch(text)
    action = ((found[1].strip() if case_sensitive else normalised(found[1])) or None) if found else None
    if action and whole and whole[1] in TAGS[style] and whole[2].strip() and not _CHINESE.search(text):
        return Reply(whole[1], whole[2].strip(), action)
    return Reply(None, "", action)


def write(tag: str, thought: str, action: str) -> str:
    return f"<{tag}>{thought}</{tag}><action>{action}{END}"


def without_scaffold(turns: Sequence[Turn]) -> list[str]:
    """The replies that would have done the same with no scaffold: no notes, and a skill's actions one by one."""
    replies = []
    for turn in turns:
        if (move := turn.move) and move.carried_out:
            replies += [write(move.tag, move.thought, action) if move.tag else action for action in move.carried_out]
        elif not (move and move.is_note):
            replies.append(turn.text)
    return replies


def normalised(action: str) -> str:
    return " ".join(action.lower().split())


def coso_weights(tokens: Sequence[str]) -> list[float]:
    """For each token, whether blanking it turns the action into another, scaled so that the mean is 1 or 0.

    CoSo (Feng et al., 2025) asks a learned classifier; our parser can be asked itself. A token that holds part of a tag
    gets 0, or the bonus would reward breaking the format.
    """
    text, ends = "".join(tokens), list(accumulate(map(len, tokens)))
    if not (found := _ACTION.search(text)):
        return [0.0] * len(tokens)
    start, end = found.span(1)
    changes = [
        start <= after - len(token)
        and after <= end
        and normalised(text[start : after - len(token)] + text[after:end]) != normalised(found[1])
        for token, after in zip(tokens, ends, strict=True)
    ]
    return [change * len(changes) / max(1, sum(changes)) for change in changes]
