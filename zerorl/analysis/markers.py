"""Words and phrases that signal reflection, and where a text has them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from zerorl.errors import ZerorlError

BEHAVIOURS = ("verifying", "backtracking", "subgoal", "alternative", "other")

# Strict phrases are seldom anything but reflection. Loose ones are also common in ordinary solutions.
_STRICT = {
    "verifying": "recheck, re-evaluate, re-examine, reassess, reanalyze, recalculate, double-check, check again, "
    "verify again, go over the steps, let me check, let me verify, let me confirm, let me make sure, sanity check",
    "backtracking": "wait!, hold on!, oops, rethink, reconsider, think again, try again, start over, scratch that, "
    "made a mistake, made an error, was a mistake, can't be right, is not right, that's not right, on second thought",
    "subgoal": "let me break, subgoal, first I need to",
    "alternative": "another approach, different approach, another method, different method, let me try",
}
_LOOSE = {
    "verifying": "verify, let's check, to check, make sure, plug back, substitute back",
    "backtracking": "hmm, actually!, retry, go back, doesn't work",
    "subgoal": "first!, next!, break this down, break it down, start by",
    "alternative": "alternatively, another way, let's try, what if",
}
_OAT = "recheck, rethink, re-evaluate, re-evaluation, re-examine, check again, think again, go over the steps"
PUBLISHED = {
    "zoo": "recheck, rethink, try again, wait, alternatively, retry, however",  # SimpleRL-Zoo
    "oat": f"{_OAT}, try again",  # Oat-Zero
    "dr-grpo": f"{_OAT}, reassess, reconsider, reanalyze, double-check, verify again",
}
_ELSEWHERE = {"wait": ("backtracking", "loose"), "however": ("other", "loose")}
_ELSEWHERE["re-evaluation"] = ("verifying", "strict")


@dataclass(frozen=True, slots=True)
class Hit:
    """`text[start:end]` is an occurrence of `marker`."""

    marker: str
    behaviour: str
    start: int
    end: int
    tier: str
    """strict or loose."""


@dataclass(frozen=True)
class Markers:
    entries: tuple[tuple[str, str, str], ...]
    """Each phrase, its behaviour and its tier. A phrase that ends in ! counts only as an interjection."""
    pattern: re.Pattern[str]
    own: tuple["Markers", ...] = ()
    """The user's own phrases. Each is looked for by itself, so that it also counts inside another."""

    def find(self, text: str, question: str = "") -> list[Hit]:
        """The hits in order, but for those in a passage that is copied from `question`."""
        hits = []
        for match in self.pattern.finditer(text):
            start, end = match.span()
            if not any(len(near) > end - start + 8 and near in question for near in _contexts(text, start, end)):
                phrase, behaviour, tier = self.entries[(match.lastindex or 1) - 1]
                hits.append(Hit(phrase.rstrip("!"), behaviour, start, end, tier))
        for markers in self.own:
            hits += markers.find(text, question)
        return sorted(dict.fromkeys(hits), key=lambda hit: hit.start) if self.own else hits


def reflections(text: str, markers: str | Iterable[str] = "default") -> list[Hit]:
    """The reflection markers in `text`, matched as whole words in any letter case.

    `markers` names lists (default, strict, zoo, oat, dr-grpo) or your own phrases, each as `phrase` or
    `behaviour:phrase`.
    """
    if not isinstance(text, str):
        raise ZerorlError(f"reflections takes text, not {type(text).__name__}.")
    return choose_markers(tuple(markers.split(",") if isinstance(markers, str) else markers)).find(text)


@cache
def choose_markers(names: tuple[str, ...]) -> Markers:
    known = {
        phrase: (behaviour, tier)
        for tier, table in (("strict", _STRICT), ("loose", _LOOSE))
        for behaviour, phrases in table.items()
        for phrase in phrases.split(", ")
    }
    lists = {"default": list(known), "strict": [phrase for phrase in known if known[phrase][1] == "strict"]}
    lists |= {name: phrases.split(", ") for name, phrases in PUBLISHED.items()}
    chosen: dict[str, tuple[str, str]] = {}
    own = []
    for name in filter(None, map(str.strip, names)):
        behaviour, _, phrase = map(str.strip, name.partition(":"))
        if name.lower() in lists:
            chosen |= {phrase: (known | _ELSEWHERE)[phrase] for phrase in lists[name.lower()]}
        elif behaviour in BEHAVIOURS and phrase:
            chosen[phrase] = (behaviour, "strict")
            own.append(phrase)
        else:
            chosen[name] = (known.get(name.lower(), ("other",))[0], "strict")
            own.append(name)
    if not chosen or not all(re.search(r"\w", phrase) for phrase in chosen):
        raise ZerorlError(f"Markers are words, or the names of lists: {', '.join(lists)}.")
    return replace(_markers(chosen), own=tuple(_markers({phrase: chosen[phrase]}) for phrase in dict.fromkeys(own)))


def _markers(chosen: dict[str, tuple[str, str]]) -> Markers:
    # Longest first, and in a branch for each initial: trying every phrase at every word is several times slower.
    branches: dict[str, list[str]] = {}
    for phrase in sorted(chosen, key=len, reverse=True):
        branches.setdefault(re.escape(phrase[0].lower()[0]), []).append(phrase)
    entries = tuple((phrase, *chosen[phrase]) for phrases in branches.values() for phrase in phrases)
    groups = {initial: "|".join(f"({_expression(p)})" for p in phrases) for initial, phrases in branches.items()}
    either, initials = "|".join(f"(?={initial})(?:{group})" for initial, group in groups.items()), "".join(groups)
    return Markers(entries, re.compile(f"(?=[{initials}]){_START}(?:{either}){_END}", re.IGNORECASE))


# Chinese and Japanese put no spaces between words.
_LETTER = r"[^\W_\u3040-\u9fff]"
_START, _END = rf"(?!(?<={_LETTER}|\\){_LETTER})", rf"(?!(?<={_LETTER}){_LETTER})"


def _expression(phrase: str) -> str:
    words = re.escape(phrase.rstrip("!")).replace(r"\ ", r"\s+").replace(r"\-", r"[-\s]?").replace("'", "['’]")
    if phrase.endswith("!"):
        # "Wait," or "but wait a second", and not "they wait for the bus" or "how long must she wait?"
        opens = r"(?:(?<![^\W\d] )|(?<=\bbut )|(?<=\boh )|(?<=\bno )|(?<=\bso )|(?<=\bhmm ))"
        return rf"{opens}{words}(?=[*_]*(?:[,.!:;…]|\s*[–—]|\s+-\s|\s*\Z|\s+(?:a (?:minute|second|moment)|no|let)\b))"
    if re.fullmatch(r"(?:re|double-|verify)[a-z-]*", phrase):
        return re.sub(r"^re(?=[a-z])", "re-?", words).rstrip("ey") + "(?:e|y|e?s|ed|ie[sd]|y?ing)?"
    return words + "+" * (phrase == "hmm")


def _contexts(text: str, start: int, end: int) -> tuple[str, str]:
    return text[max(0, start - 16) : end], text[start : end + 16]
