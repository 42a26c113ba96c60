"""What a question tells the grader: its options, its variables, the numbers that it gives and the order it asks."""

import re
from decimal import Decimal
from functools import cached_property, lru_cache
from string import ascii_uppercase

from zerorl.grading.notation import normalize, squeeze
from zerorl.grading.prose import MATH, numbers_in

MAX_READ = 10_000  # characters, from the end
_STYLES = r"\\(?:textbf|text|mathrm|mathbf)\s*\{\s*(\(?[A-Z][).]?)(?:\s|\\ )*\}"
_LABEL = re.compile(r"(?:(?<![\w\\^_(])\(|(?<![^\s$:;,)]))(?P<letter>[A-Za-z]) ?(?P<closing>\)|[.:、．](?![A-Za-z]\.))")
_REFERENCE = re.compile(r"(?:,|,? (?:and|n?or)) \(?[A-Za-z]\)")
"""After a label, this shows that an option speaks of others, as in "both (A) and (B)"."""
_AFTER_OPTIONS = re.compile(r"\n\s*\n|\n(?=[A-Z][a-z]+ )|(?<=\.) (?:Which|What|Please|Return|Answer|Choose|Select)\b")
_SET_AS_TEXT = re.compile(r"\\(?:text[a-z]*|mathrm|mbox|operatorname|begin|end)\s*\{[^{}]*\}|\\[a-zA-Z]+")
_MEASURE = re.compile(r"\W*[\d.,]+ ?[a-z/ ]+(?:\^\S+)?\W*")
_REQUEST = re.compile(r"\?|\b(?:[Ff]ind|Enter|List|Give|Write|Return|Order|Arrange)\b")
_IN_PROSE = re.compile(
    r"(?<![A-Za-z'’.])([a-zA-Z])(?= ?[=+<>*]| - )|[=+<>*] ?\d*([a-zA-Z])(?![A-Za-z'’./])"
    r"|\b(?:[Ll]et|terms of(?: \w,)*(?: \w and)?) ([a-zA-Z])\b"
)
_ASKS_FOR_ORDER = re.compile(
    r"\b(?:respectively|in (?:that|this|(?:in|de)creasing|(?:a|de)scending) order"
    r"|from (?:the )?(?:least|smallest|lowest|greatest|largest|highest) to)\b",
    re.IGNORECASE,
)
_ASKS_TO_REWRITE = re.compile(
    r"\b(?:simplif|expand|factor|evaluate|compute|calculate|rationali[sz]e|multiply|divide|subtract|add\b|reduce"
    r"|value of|solve)|计算|化简",
    re.IGNORECASE,
)


class Question:
    """Each fact is worked out when it is first needed, since most verdicts need none."""

    def __init__(self, text: str) -> None:
        self.text = text[-MAX_READ:]

    @cached_property
    def options(self) -> dict[str, str]:
        """The normalised text of each option, by its letter."""
        text = re.sub(_STYLES, r" \1 ", self.text)
        if not (last := _option_labels(text)):
            return {}
        rest = _AFTER_OPTIONS.search(text, last[-1].end() + 1)
        ends = [*(label.start() for label in last[1:]), rest.start() if rest else len(text)]
        texts = (text[label.end() : end].replace(r"\qquad", " ").strip() for label, end in zip(last, ends, strict=True))
        return {letter: normalize(option) for letter, option in zip(ascii_uppercase, texts, strict=False)}

    @cached_property
    def formulas(self) -> list[str]:
        return re.findall(MATH, self.text)

    @cached_property
    def variables(self) -> frozenset[str]:
        """Letters in its formulas or beside an operator. The m of "$12 m$ long" is a unit."""
        formulas = (formula for formula in self.formulas if not _MEASURE.fullmatch(formula))
        runs = re.findall("[a-zA-Z]+", _SET_AS_TEXT.sub(" ", " ".join(formulas)))
        in_prose = ("".join(found) for found in _IN_PROSE.findall(re.sub(MATH, " ", self.text)))
        return frozenset("".join([*(run for run in runs if len(run) < 4), *in_prose]))

    @cached_property
    def numbers(self) -> frozenset[Decimal]:
        return frozenset(numbers_in(self.text))

    @cached_property
    def asks_for_order(self) -> bool:
        """Whether its last request sets the order of the answers. An earlier "respectively" is about what is given."""
        sentences = re.split(r"(?<=[.?])\s+(?=[A-Z(])", self.text.strip())
        asking = list(filter(_REQUEST.search, sentences))
        return bool(asking and _ASKS_FOR_ORDER.search(re.split(r"\b(?:[Ff]ind|[Ww]hat)\b", asking[-1])[-1]))

    @cached_property
    def asks_for_list(self) -> bool:
        is_interval = re.search(r"(?i)\b(?:interval|range|domain)\b", self.text)
        return (
            bool(re.search(r"(?i)\b(?:as|in|a) (?:a )?(?:python )?(?:list|vector|array)\b", self.text))
            and not is_interval
        )

    def asks_to_rewrite(self, answer: str) -> bool:
        """Whether the normalised `answer` is the very formula that is to be simplified or evaluated."""
        given = (squeeze(normalize(formula)).rstrip("=?") for formula in self.formulas)
        return bool(_ASKS_TO_REWRITE.search(self.text)) and not self.options and squeeze(answer) in given


def _option_labels(text: str) -> list[re.Match[str]]:
    """The last run of labels A, B, ... in the style that has the longest. Earlier runs belong to worked examples."""
    runs: dict[object, list[list[re.Match[str]]]] = {}
    for label in _LABEL.finditer(text):
        if _REFERENCE.match(text, label.end()):
            continue
        of_style = runs.setdefault((label[0].startswith("("), label["letter"].isupper(), label["closing"]), [[]])
        place = ascii_uppercase.index(label["letter"].upper())
        if place == 0:
            of_style.append([label])
        elif place == len(of_style[-1]):
            of_style[-1].append(label)
    longest = max(runs.values(), key=lambda of_style: max(map(len, of_style)), default=[])
    return next((run for run in reversed(longest) if len(run) > 1), [])


NO_QUESTION = Question("")


@lru_cache(maxsize=1024)  # A group's responses share their question.
def read_question(text: str) -> Question:
    return Question(text)
