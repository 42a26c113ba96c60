"""Read a value out of ordinary sentences. Every search here is over a bounded piece of the response."""

import re
from collections.abc import Container
from decimal import Decimal

NUMBER = (
    r"(?:(?<![\w)}\]])[-\u2212])?(?:\\?[$€£])?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:(?: \d+)?/\d+|:\d\d|[eE][-+]?\d+)?(?:\s?\\?%| (?:thousand|million|billion)\b)?"
)
# A dollar sign opens mathematics only if another closes it as pandoc requires; "$5 and $30" and "5$, 3$" are money.
_TIGHT = r"(?<!\\)(?!(?<=\d)\$[,.;:)/])\$(?!\s)(?:\\.|[^$\\\n])+(?<!\s)\$(?!\d)"
# Spaces inside the dollar signs are allowed where what stands between them has no words.
_PADDED = (
    r"(?<![\\\d])\$(?= |[^$\n]{0,200}\\[a-z])"
    r"(?:\\(?:text|mathrm|begin|end)\{[^{}$]*\}|\\[a-zA-Z]+|\\."
    r"|(?![a-z]{3}|\b(?:or|to|is|of)\b|\. \S)[^$\\\n])++\$(?! ?\d)"
)
MATH = rf"\$\$[^$]+\$\$|{_TIGHT}|{_PADDED}|\\\((?s:.{{1,600}}?)\\\)|\\\[(?s:.{{1,600}}?)\\\]"
FUNCTIONS = "sqrt|cbrt|abs|exp|log|ln|(?:arc|a)?(?:sin|cos|tan|cot|sec|csc)h?"
VALUE = rf"(?:{MATH}|{NUMBER})"
DOUBT = r"(?:maybe|perhaps|possibly|probably|else|even|it could be|it might be|it is|it's)"

_WINDOW = 1500
_CLAUSE = re.compile(
    rf"(?:{MATH}|[ap]\.m\.|"
    r"(?![.!?][*_\"'”’]*(?:\s|$)|,? (?:because|since|which|as|so|but|if|when|where|after|given)\b|; [a-z]{2}"
    r"|, (?!(?:or|and|maybe|perhaps|possibly)\b)[a-zA-Z]{2}|,? and [a-zA-Z]{2}| \([a-z]{2,}[ .]|\s[\u2013\u2014]\s|</"
    r"|(?<=\d) \((?:[\d. ]{1,20}[-+*x×/÷=]){1,9}[\d. ]{1,20}\))"
    r"[^\n])+"
)
_FILLER = re.compile(r"(?:[\s:]|(?:therefore|thus|then|simply|just|indeed|actually|exactly|equal to|that)\b,?)*")
_NOT_A_VALUE = re.compile(
    r"(?:not|correct|right|wrong|incorrect|the|an?\s|as|in|given|shown|below|above|also|always|still|now|valid"
    r"|consistent|unique|clear|obvious|reasonable|verified|confirmed|unchanged|independent|let|we|to|first|i\s)\b"
)
_WORD = re.compile(rf"(?<![\\A-Za-z])(?!(?:{FUNCTIONS}|pi)(?![a-z]{{2}}))[A-Za-z]{{2,}}")
_SENTENCE = re.compile(r"\S(?:[^\n]*?(?<=[.!?])(?=\s)|[^\n]*)")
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
    r"(?:\bnot|n't|\bnever|\bthan|\bat (?:least|most)|\bup to|\bbetween .{1,30} and|\bneither .{1,30} nor|[<>≤≥≠]"
    r"|\banything but|\bexcept|\brules? out|\breject|(?:(?:n't|\bnot) (?:think|believe|true)|\bdoubt)\b[^,;]{0,30})"
    r"(?: (?:be|equal|to|exactly))*[\s*$]*$",
    re.IGNORECASE,
)
RETRACTION = re.compile(
    r"(?<!if )(?<!whether )\b(?:(?:that|this|which|it)(?: answer| result| value)?(?:'s| is| was| must be| seems| looks)"
    r" (?:wrong|incorrect|not (?:right|correct)|a mistake)|(?:that|this) (?:can't|cannot) be (?:right|correct)"
    r"|(?:that|this) isn't (?:right|correct)"
    r"|i (?:withdraw|retract|was wrong|take (?:that|it) back|made an? (?:mistake|error))"
    r"|scratch that)"
    r"|^[^\w.]*(?:[a-z]+ )?(?:(?:is|are|was|would be|must be|seems) (?:wrong|incorrect|false|a mistake)"
    r"|(?:(?:is|was) not|isn't|wasn't|can(?:no|')t be) (?:right|correct|it\b|(?:the|an?) (?:\w+ )?(?:answer|solution))"
    r"|does(?: not|n't) work)",
    re.IGNORECASE,
)
"""What follows an answer and takes it back."""
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*+\})*+\}"
_LETTER = r"(?<![A-Za-z'])[A-Za-z](?![A-Za-z])"
_ATOM = (
    rf"(?:\\(?!text|mathrm|approx|[lgn]eq?\b|q?quad)[a-zA-Z]+(?: (?=\d|[b-z]\b))?|{_BRACED}|\d+(?:\.\d+)?|{_LETTER}"
    rf"|[√π^_]|[(\[](?:\\[a-zA-Z]+|{_LETTER}|[^()\[\]A-Za-z$]){{1,60}}+[)\]])"
)
_EXPRESSION = re.compile(rf"{MATH}|(?P<bare>-?{_ATOM}(?:(?: ?[-+*/] ?|(?<=[\d}}]) (?=\\))?{_ATOM})*+)")
_NOT_A_NUMBER = re.compile(r"\\(?!times|cdot|div)[a-z]{2}|[√π]|[(\[][^)\]]*(?:, |;|,-|,\d\d?\b)")
"""What makes an expression without delimiters a value of its own, rather than some numbers or a step of working."""
_NAME = r"(?:\b[A-Za-z](?:_\w)? ?= ?)"
_JOINT = re.compile(
    rf"(?P<alternative>(?: [a-z]+)?[,.]?\s+(?:(?i:or|maybe|perhaps|possibly|it (?:could|might) (?:also )?be) )+"
    rf"(?:{DOUBT} )*){_NAME}?|(?:[,;] ?|,? and ){_NAME}?"
)
_PREPOSITION = r"(?:in|into|for|on|at|from|with|within|over|among|across|between|during|of)"
_CIRCUMSTANCE = re.compile(
    rf"(?: [A-Za-z'-]+)*?(?<! out)(?<! is)(?<! are) {_PREPOSITION}(?: (?:the|his|her|their|all|each|of|those|these))* "
)
"""Between a value and a number that only says where or when, as in "15 marbles in 3 boxes"."""
_SUBORDINATE = re.compile(r"(?: [A-Za-z'-]+)*,? (?:after|before|because|since|when|while|once|if)\b[^,=]*")
_VERB = re.compile(r"\b(?:has|have|had|is|are|was|were|gets?|be|left with|only) \Z")
_TOTAL = re.compile(r"\b(?:total|sum|cost|price|profit|average|rate) of \Z")
_CHANGED_BEFORE = re.compile(
    r"(?:\b(?:half|twice|double|triple|root|square|cube|reciprocal|inverse|opposite|negative|factorial|multiple|factor"
    r"|log|logarithm|sine|cosine|tangent|power|(?:third|quarter|fourth|fifth|tenth)s?|percent) of|% of"
    r"|\b(?:half|twice|double|triple|root)|\d (?:plus|minus|times|over|(?:divided|multiplied) by)) \$?\Z",
    re.IGNORECASE,
)
_CHANGED_AFTER = re.compile(
    r"\$? (?:squared(?! [a-z])|cubed|factorial|halves|and a (?:half|quarter|third)|to the \w+ power)\b"
)
_IN_TEXT = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?", re.ASCII)


def numbers_in(text: str) -> list[Decimal]:
    return [Decimal(found.replace(",", "")) for found in _IN_TEXT.findall(text)]


def stated_value(text: str, start: int) -> tuple[str, int] | None:
    """The value that follows "the answer is" at `start`, and where it ends."""
    piece = text[start : start + _WINDOW]
    skipped = _FILLER.match(piece)
    clause = _CLAUSE.match(piece, skipped.end() if skipped else 0)
    if not clause or "\\boxed" in clause[0] or "\\fbox" in clause[0]:
        return None
    value, end = clause[0].strip().strip('*_`"“”‘’«»').strip(), start + clause.end()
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
    if " or " not in value and (number := re.match(rf"{NUMBER} [A-Za-z]{{3,}}", value)):
        circumstance = _CIRCUMSTANCE.match(value, number.end())
        if circumstance and re.match(NUMBER, value[circumstance.end() :]):
            return number[0], end
    return value, end


def last_value(text: str, given: Container[Decimal] = ()) -> str | None:
    """The value on which unmarked text ends, if it is offered as a result. Values that are listed with it come too.

    `given` holds the numbers of the question.
    """
    text = text[-_WINDOW:].strip()
    sentences = list(_SENTENCE.finditer(text))
    if len(sentences) == 1 and not GIVES_UP.search(text) and not text.endswith("?"):
        # The response is the answer and nothing else: "\frac{1}{2}", "x = 5", "Thursday".
        words = _WORD.search(re.sub(r"\\(?:text|begin|end)\{[^{}]*\}", "", text))
        is_working = re.search(r"\d.*=", text)
        if (not words and not is_working and re.search(r"\w", text)) or re.fullmatch(r"[A-Za-z]+\.?", text):
            return text.rstrip(".")
    for place, sentence in reversed(list(enumerate(sentences))):
        if GIVES_UP.search(sentence[0]):
            return None
        if not (values := _values(text, *sentence.span())):
            continue
        if len(values) > 1 and text[values[-2].end() : values[-1].start()] == ", not ":
            values.pop()
        values = _without_circumstances(text, values, given)
        before, after = text[sentence.start() : values[-1].start()], text[values[-1].end() :]
        if sentence[0].endswith("?") or _NOT_EXACTLY.search(before[-60:]) or RETRACTION.search(after[:300]):
            return None
        if _NO_CONCLUSION.search(sentence[0]) and not re.search(r"(?:=|\b(?:get|gives|is))[\s$]*$", before[-12:]):
            return None
        if _inside_expression(before, text[values[-1].end() : sentence.end()]):
            return None
        earlier = _values(text, *sentences[place - 1].span()) if place and len(values) == 1 else []
        is_negative = re.search(r"(?i)\b(?:negative|minus) \Z", before[-12:])
        return "negative " * bool(is_negative) + _listed(text, earlier + values)
    return None


def _without_circumstances(text: str, values: list[re.Match[str]], given: Container[Decimal]) -> list[re.Match[str]]:
    """A sentence's values up to its result, without those after it that only say where, when or why."""
    for place in reversed(range(1, len(values))):
        previous, value = values[place - 1], values[place]
        was_given, is_given = (all(n in given for n in numbers_in(found[0])) for found in (previous, values[-1]))
        if _SUBORDINATE.fullmatch(text, previous.end(), values[-1].start()):
            is_main_clause = _VERB.search(text[previous.end() : values[-1].start()])
            if is_given or not (was_given or is_main_clause):
                return _without_circumstances(text, values[:place], given)
        elif place == len(values) - 1 and _CIRCUMSTANCE.fullmatch(text, previous.end(), value.start()):
            is_result = text[: previous.start()].rstrip().endswith(("=", ">>"))
            if (is_given and not was_given) or (is_result and not _TOTAL.search(text[: value.start()][-20:])):
                return _without_circumstances(text, values[:-1], given)
    return values


def _values(text: str, start: int, end: int) -> list[re.Match[str]]:
    """The numbers and formulas in a sentence. LaTeX without delimiters counts as a formula."""
    values = list(_VALUE.finditer(text, start, end))
    if not _NOT_A_NUMBER.search(text, start, end):
        return values
    bare = [found for found in _EXPRESSION.finditer(text, start, end) if _NOT_A_NUMBER.search(found["bare"] or "")]
    apart = [v for v in values if not any(v.start() < other.end() and other.start() < v.end() for other in bare)]
    return sorted(apart + bare, key=re.Match.start)


def _listed(text: str, values: list[re.Match[str]]) -> str:
    """The last value, with those that are joined to it as in "3, 4 and 5" or "x = 3 or x = 4"."""
    members, has_alternatives = [values[-1]], False
    for value in reversed(values[:-1]):
        if not (joint := _JOINT.fullmatch(text, value.end(), members[0].start())):
            break
        if not joint["alternative"] and _inside_expression(text[: value.start()], ""):
            break
        members.insert(0, value)
        has_alternatives |= bool(joint["alternative"])
    names = [re.search(rf"{_NAME}?\Z", text[: member.start()][-8:]) for member in members]
    named = [(name[0] if name else "") + member[0] for name, member in zip(names, members, strict=True)]
    if has_alternatives:
        return " or ".join(named)
    # "On day 3, 12 apples remain" and "a = 3, b = 12" are not lists of candidates.
    goes_on = re.match(r" [a-z]+" * min(2, len(members) - 1), text[values[-1].end() :])
    is_list = not goes_on and len({name[0][0] for name in names if name and name[0]}) < 2
    return ", ".join(named) if is_list else values[-1][0]


def _inside_expression(before: str, after: str) -> bool:
    """In "3 + 4", "4\\pi" or "half of 4" the last number is not the value."""
    if _CHANGED_BEFORE.search(before[-30:]) or _CHANGED_AFTER.match(after):
        return True
    operator_before = re.search(r"(?:[\d)] ?[-+*/x×÷^]|\\(?:times|cdot|div|sqrt)|√|sqrt\() ?$", before[-12:])
    return bool(
        operator_before or re.match(r"\s?(?:[+/×÷^=π√²³½}]|[-*]\s*$|\\(?:pi|sqrt|frac|times|cdot))|[xyi]\b", after)
    )
