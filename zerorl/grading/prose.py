"""Read a value out of ordinary sentences. Every search here is over a bounded piece of the response."""

import re

NUMBER = (
    r"(?:(?<![\w)}\]])[-\u2212])?(?:\\?[$€£])?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:(?: \d+)?/\d+|:\d\d|[eE][-+]?\d+)?(?:\s?\\?%| (?:thousand|million|billion)\b)?"
)
# A dollar sign opens mathematics only if another closes it as pandoc requires; "$5 and $30" is money.
MATH = r"\$\$[^$]+\$\$|(?<!\\)\$(?!\s)(?:\\.|[^$\\\n])+(?<!\s)\$(?!\d)|\\\((?s:.{1,600}?)\\\)|\\\[(?s:.{1,600}?)\\\]"
VALUE = rf"(?:{MATH}|{NUMBER})"
DOUBT = r"(?:maybe|perhaps|possibly|probably|else|even|it could be|it might be|it is|it's)"

_WINDOW = 1500
_CLAUSE = re.compile(
    rf"(?:{MATH}|[ap]\.m\.|"
    r"(?![.!?][*_\"']*(?:\s|$)|,? (?:because|since|which|as|so|but|if|when|where|after|given)\b|; [a-z]{2}"
    r"|, (?!(?:or|and|maybe|perhaps|possibly)\b)[a-zA-Z]{2}|,? and [a-zA-Z]{2}| \([a-z]{2,}[ .]|\s[\u2013\u2014]\s|</"
    r"|(?<=\d) \((?:[\d. ]{1,20}[-+*x×/÷=]){1,9}[\d. ]{1,20}\))"
    r"[^\n])+"
)
_FILLER = re.compile(r"(?:[\s:]|(?:therefore|thus|then|simply|just|indeed|actually|exactly|equal to|that)\b,?)*")
_NOT_A_VALUE = re.compile(
    r"(?:not|correct|right|wrong|incorrect|the|an?\s|as|in|given|shown|below|above|also|always|still|now|valid"
    r"|consistent|unique|clear|obvious|reasonable|verified|confirmed|unchanged|independent|let|we|to|first|i\s)\b"
)
_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log|pi\b)[A-Za-z]{2,}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_VALUE = re.compile(rf"{MATH}|(?<![\w^{{.]){NUMBER}")
GIVES_UP = re.compile(
    r"\b(?:unable|cannot|can ?not|can't|couldn't|(?:do not|don't) (?:know|have enough|understand|see)|no (?:idea|clue)"
    r"|not (?:sure|able|enough|certain|possible)|unsure|unclear|give up|giving up|stuck|impossible|insufficient"
    r"|more information|sorry|beyond me|too hard|no answer|won't|will not|skip)\b",
    re.IGNORECASE,
)
_NO_CONCLUSION = re.compile(
    r"^\W*(?:let|first|step|suppose|assume|consider|given|to (?:find|solve|start|begin))\b"
    r"|\b(?:(?:we|i) (?:need to|must|should|will|want to|are (?:asked|given|told))|(?:problem|question) [a-z]+s)\b",
    re.IGNORECASE,
)
_NOT_EXACTLY = re.compile(
    r"(?:\bnot|n't|\bnever|\bthan|\bat (?:least|most)|\bup to|\bbetween .{1,30} and|\bneither .{1,30} nor|[<>≤≥≠])"
    r"(?: (?:be|equal|to|exactly))*[\s*$]*$",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(rf"({VALUE})(?: [a-z]+)?,? or (?:{DOUBT} )?$")


def stated_value(text: str, start: int) -> tuple[str, int] | None:
    """The value that follows "the answer is" at `start`, and where it ends."""
    piece = text[start : start + _WINDOW]
    skipped = _FILLER.match(piece)
    clause = _CLAUSE.match(piece, skipped.end() if skipped else 0)
    if not clause or "\\boxed" in clause[0] or "\\fbox" in clause[0]:
        return None
    value, end = clause[0].strip().strip('*_`"').strip(), start + clause.end()
    if piece.startswith("?", clause.end()) or not re.search(r"[\w½-¾⅐-⅞]", value):
        return None
    opens_with_words = _WORD.match(value) or _NOT_A_VALUE.match(value)
    works_on = re.search(r"\d.*=", value) and re.search(r"\d", piece[clause.end() :])
    if works_on or (opens_with_words and re.search(r"\d|\$|\\", value)):
        # "Answer:" may open the working rather than close it. Then the conclusion is further on.
        concluded = None if text[end : end + _WINDOW].strip(" \n.!*") else last_value(value)
        return (concluded, end) if concluded else None
    if opens_with_words and (_NOT_A_VALUE.match(value.lower()) or len(value.split()) > 3 or GIVES_UP.search(value)):
        return None
    return value, end


def last_value(text: str) -> str | None:
    """The value on which unmarked text ends, if it is offered as a result."""
    text = text[-_WINDOW:].strip()
    sentences = [s for s in _SENTENCE_END.split(text) if s]
    if len(sentences) == 1 and not GIVES_UP.search(text) and not text.endswith("?"):
        # The response is the answer and nothing else: "\frac{1}{2}", "x = 5", "Thursday".
        words = _WORD.search(re.sub(r"\\(?:text|begin|end)\{[^{}]*\}", "", text))
        is_working = re.search(r"\d.*=", text)
        if (not words and not is_working and re.search(r"\w", text)) or re.fullmatch(r"[A-Za-z]+\.?", text):
            return text.rstrip(".")
    for i in reversed(range(len(sentences))):
        sentence = sentences[i]
        if GIVES_UP.search(sentence):
            return None
        if not (values := list(_VALUE.finditer(sentence))):
            continue
        value, before = values[-1][0], sentence[: values[-1].start()]
        if sentence.endswith("?") or _NOT_EXACTLY.search(before[-60:]):
            return None
        if _NO_CONCLUSION.search(sentence) and not re.search(r"(?:=|\b(?:get|gives|is))[\s$]*$", before[-12:]):
            return None
        if _inside_expression(before, sentence[values[-1].end() :]):
            return None
        other = _ALTERNATIVE.search(before[-100:])
        return f"{other[1]} or {value}" if other else value
    return None


def _inside_expression(before: str, after: str) -> bool:
    """In "3 + 4" or "4\\pi" the last number is not the value."""
    operator_before = re.search(r"(?:[\d)] ?[-+*/x×÷^]|\\(?:times|cdot|div|sqrt)|√|sqrt\() ?$", before[-12:])
    return bool(
        operator_before or re.match(r"\s?(?:[+/×÷^=π√²³½}]|[-*]\s*$|\\(?:pi|sqrt|frac|times|cdot))|[xyi]\b", after)
    )
