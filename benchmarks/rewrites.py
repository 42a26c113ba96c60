"""Other ways to write a gold answer: `SAME` keep its value, and `DIFFERENT` change it.

A label follows from how the text was made, and no grader is asked. So each rewrite returns None unless the gold has
a shape for which its label is certain.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from random import Random

Rewrite = Callable[[str, Random], str | None]

NUMBER = r"-?\d+(?:\.\d+)?"
FRACTION = r"(-?) ?\\frac ?\{ ?(\d+) ?\} ?\{ ?(\d+) ?\}"
GROUP = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
FUNCTION = r"\\(?:ln|log|exp|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?)(?![a-z])"
RELATION = r"[<>]|\\[lg]eq?(?:slant)?(?![a-z])"
ALGEBRA = r"\\(?:frac|sqrt|pi|cdot|times|theta|alpha|beta|omega|lambda|gamma|sigma|left|right)(?![a-z])"


def outside_brackets(text: str, separators: str) -> list[str]:
    """The pieces between separators that are outside all brackets and bars. Each keeps the separator before it."""
    pieces, depth, bars = [""], 0, 0
    for character in text:
        if character in separators and not depth and bars % 2 == 0 and pieces[-1].strip():
            pieces.append("")
        depth += (character in "([{") - (character in ")]}")
        bars += character == "|"
        pieces[-1] += character
    return pieces if not depth else [text]


def formula(gold: str) -> tuple[str, str] | None:
    """Any name such as `y=`, and the rest, if that is one plain formula: no list, relation, word or unit."""
    name, body = re.fullmatch(r"(?s)([a-zA-Z](?:\([a-z]\))? ?= ?)?(.*)", gold).groups("")
    letters = re.sub(f"{ALGEBRA}|{FUNCTION}", " ", body)
    is_plain = re.fullmatch(r"[-+*/^_(){}|!.\w ]+", letters, re.ASCII) and not re.search(r"[A-Za-z]{2}|\de", letters)
    is_whole = all(body.count(a) == body.count(b) for a, b in ("()", "{}")) and not re.search(r"[-+*/.] *$", body)
    is_label = re.fullmatch(r"\(?[A-Za-z]\)?|[A-Z]\. .*|(?:\(\d\) ?)+", body)
    return (name, body) if is_plain and is_whole and not is_label else None


def terms(body: str) -> list[str]:
    pieces = outside_brackets(body, "+-")
    return [body] if any(piece.rstrip().endswith(("^", "/", "*", "cdot", "times")) for piece in pieces) else pieces


def value(text: str) -> Fraction | None:
    if found := re.fullmatch(FRACTION, text.strip()):
        return Fraction(int(found[1] + found[2]), int(found[3])) if int(found[3]) else None
    return Fraction(text.strip()) if re.fullmatch(rf"{NUMBER}|-?\d+/[1-9]\d*", text.strip()) else None


def unsized(gold: str) -> str:
    return re.sub(r"\\(?:left|right)(?![a-z.])", "", gold)


def replacing(pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> Rewrite:
    return lambda gold, _: re.sub(pattern, replacement, gold)


def in_formula(rewrite: Callable[[str, Random], str | None]) -> Rewrite:
    def rewritten(gold: str, random: Random) -> str | None:
        parts = formula(gold)
        body = parts and rewrite(parts[1], random)
        return parts[0] + body if body else None

    return rewritten


def tight(gold: str, _: Random) -> str | None:
    if re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{2}|[^ -~]|\\ |^[A-Z]\. ", re.sub(r"\\[a-zA-Z]+", "", gold)):
        return None
    gold = re.sub(r"(\\[a-zA-Z]+ (?=[a-zA-Z])|\d (?=\d)|, |[_^]\w )| ", lambda m: m[1] or "", gold)
    return re.sub(r"([_^])\{(\w)\}(?!\d)", r"\1\2", gold)


def as_decimal(gold: str, _: Random) -> str | None:
    number = value(gold)
    if number is None or 10**6 % number.denominator:
        return None
    return format(Decimal(number.numerator) / number.denominator, "f")


def as_fraction(gold: str, _: Random) -> str | None:
    number = value(gold)
    if number is None or not 1 < number.denominator <= 1000:
        return None
    return rf"{'-' if number < 0 else ''}\frac{{{abs(number.numerator)}}}{{{number.denominator}}}"


def as_mixed(gold: str, _: Random) -> str | None:
    number = value(gold)
    if number is None or number < 1 or not 1 < number.denominator <= 20:
        return None
    return rf"{int(number)}\frac{{{(number % 1).numerator}}}{{{number.denominator}}}"


def slash_to_fraction(body: str, _: Random) -> str:
    def term(text: str) -> str:
        sides = outside_brackets(text, "/")
        if len(sides) != 2 or not re.fullmatch(r"/ ?\d+ ?", sides[1]) or re.search(r"\d \d", text):
            return text
        sign, top = re.fullmatch(r" *([-+]?)(.*)", sides[0]).groups()
        if re.search(rf"{FUNCTION}(?! ?(?:\\left)?[(|])", top):  # Is \ln x / 2 the logarithm of a half?
            return text
        return rf"{sign}\frac{{{top.strip()}}}{{{sides[1][1:].strip()}}}"

    return "".join(map(term, terms(body)))


def reordered_terms(body: str, _: Random) -> str | None:
    first, *rest = (term.strip() for term in terms(body))
    return "".join([*rest, first if first[0] in "+-" else "+" + first]).lstrip("+") if rest else None


def reordered_factors(body: str, _: Random) -> str | None:
    product = re.fullmatch(r"(-?\d* ?)(\([^()]+\)(?:\^\{\d\})?)(\([^()]+\)(?:\^\{\d\})?)", unsized(body))
    return product and product[1] + product[3] + product[2] if re.search("[a-z]", body) else None


def common_factor(body: str, _: Random) -> str | None:
    pair = re.fullmatch(r"(\d*) ?([a-df-z])\^\{2\} ?([-+]) ?(\d+) ?\2", body)
    return pair and f"{pair[2]}({pair[1]}{pair[2]} {pair[3]} {pair[4]})"


def flipped(gold: str, _: Random) -> str | None:
    pieces = re.split(f"({RELATION}|=)", gold)
    if len(pieces) < 3 or (len(pieces) > 3 and "=" in gold) or not all(map(is_side, pieces[::2])):
        return None
    if pieces[1] == "=" and re.fullmatch(r"[a-zA-Z](?:\(\w\))? ?", pieces[0]) and "^" not in pieces[2]:
        return None  # Nobody writes 5 = x.
    pieces[1::2] = map(opposite, pieces[1::2])
    return " ".join(piece.strip() for piece in reversed(pieces))


def is_side(text: str) -> bool:
    return bool(formula(text.strip()) or re.fullmatch("[A-Za-z]", text.strip()))


def opposite(relation: str) -> str:
    return relation.translate(str.maketrans("<>", "><")) if len(relation) == 1 else swapped_bound(relation)


def swapped_bound(relation: str) -> str:
    return "\\" + {"l": "g", "g": "l"}[relation[1]] + relation[2:]


def interval(gold: str) -> tuple[str, str, str, str] | None:
    """Its brackets and ends, if it cannot be a point or a list."""
    found = re.fullmatch(r"([(\[])([^,()\[\]]+),([^,()\[\]]+)([)\]])", unsized(gold))
    is_interval = found and (found[1] + found[4] in ("(]", "[)") or "infty" in gold)
    return (found[1], found[2].strip(), found[3].strip(), found[4]) if is_interval else None


def as_inequality(gold: str, _: Random) -> str | None:
    if not (ends := interval(gold)) or gold.count("infty") > 1 or re.search(r"(?<![\\a-z])[a-z]", gold):
        return None
    left, right = (r" \leq " if bracket in "[]" else " < " for bracket in (ends[0], ends[3]))
    return f"{'' if 'infty' in ends[1] else ends[1] + left}x{'' if 'infty' in ends[2] else right + ends[2]}"


def members(text: str, separator: str = ",") -> list[str]:
    found = [piece.removeprefix(separator).strip() for piece in outside_brackets(text, separator)]
    return found if len(found) > 1 and all(map(is_side, found)) and not re.search(r"=|\d,\d{3}", text) else []


def reordered_roots(gold: str, _: Random) -> str | None:
    found = re.fullmatch(r"([a-z] ?= ?|\\\{)(.*?)(\\\})?", unsized(gold))
    roots = members(found[2]) if found and (found[1] == r"\{") == bool(found[3]) else []
    return found[1] + ", ".join(reversed(roots)) + (found[3] or "") if roots else None


def each_root_named(gold: str, _: Random) -> str | None:
    roots = members(found[2]) if (found := re.fullmatch(r"([a-z]) ?=(.*)", gold)) else []
    return r" \text{ or } ".join(f"{found[1]} = {root}" for root in roots) if roots else None


def with_argument(gold: str, _: Random) -> str | None:
    parts = formula(gold)
    variables = set(re.findall(r"(?<![\\a-z])[xt](?![a-z])", gold))
    return f"y({min(variables)}) = {parts[1]}" if parts and parts[0][:2] == "y=" and len(variables) == 1 else None


def with_unit(gold: str, random: Random) -> str | None:
    unit = random.choice([r"\text{ cm}", r"\,\mathrm{m/s^2}", r"\text{ units}", r"\text{ kg m}^{-3}", r"\,\Omega"])
    return gold + unit if re.fullmatch(NUMBER, gold) and random.random() < 0.2 else None


def as_unicode(gold: str, _: Random) -> str:
    for latex, sign in {r"\\pi\b": "π", r"\\infty": "∞", r"\^\{\\circ\}": "°", r"\\leq\b": "≤", r"\\cup": "∪"}.items():
        gold = re.sub(latex, sign, gold)
    return gold


SAME: dict[str, Rewrite] = {
    "dfrac": replacing(r"\\frac", r"\\dfrac"),
    "no sizing": lambda gold, _: None if re.search(r"\\(?:left|right)\.", gold) else unsized(gold),
    "tight": tight,
    "unicode": as_unicode,
    "primes": replacing(r"\^\{((?:\\prime ?)+)\}", lambda m: "'" * m[1].count("prime")),
    "decimal": as_decimal,
    "fraction": as_fraction,
    "mixed number": as_mixed,
    "slash": replacing(f"^{FRACTION}$", r"\1\2/\3"),
    "thousands": replacing(r"^[1-9]\d{3,}$", lambda m: f"{int(m[0]):,}"),
    "no thousands": replacing(r"^[1-9]\d?(?:,\d00)+$", lambda m: m[0].replace(",", "")),
    "power of ten": replacing(rf"^({NUMBER})e\+?(-?)0*(\d+)$", r"\1 \\times 10^{\2\3}"),
    "slash to fraction": in_formula(slash_to_fraction),
    "coefficient first": in_formula(replacing(rf"^(-?)\\frac{GROUP}\{{(\d+)\}}$", r"\1\\frac{1}{\3}\\left(\2\\right)")),
    "terms reordered": in_formula(reordered_terms),
    "factors reordered": in_formula(reordered_factors),
    "common factor": in_formula(common_factor),
    "root as power": in_formula(replacing(rf"\\sqrt{GROUP}(?![\^!])", r"\\left(\1\\right)^{1/2}")),
    "rationalised": replacing(
        r"^(-?)\\frac\{(\d*) ?\\sqrt\{(\d+)\}\}\{\3\}$", lambda m: rf"{m[1]}\frac{{{m[2] or 1}}}{{\sqrt{{{m[3]}}}}}"
    ),
    "exp": in_formula(replacing(rf"(?<![a-zA-Z\\])e\^{GROUP}", r"\\exp\\left(\1\\right)")),
    "bracketed argument": in_formula(
        replacing(rf"({FUNCTION}) ((?:\d+ )?[a-z])(?= ?(?:[-+}})]|{FUNCTION}|$))", r"\1(\2)")
    ),
    "named": lambda gold, random: f"x = {gold}" if value(gold) is not None and random.random() < 0.2 else None,
    "unnamed": lambda gold, _: parts[1] if (parts := formula(gold)) and parts[0][:1] not in parts[1] else None,
    "function with argument": with_argument,
    "sides exchanged": flipped,
    "inequality": as_inequality,
    "roots reordered": reordered_roots,
    "each root named": each_root_named,
    "with unit": with_unit,
    "without unit": replacing(
        rf"^({NUMBER})(?: \([a-z ]{{3,}}\)|(?: ?/? ?\\mathrm\{{~?[a-zA-Z]+\}}(?:\^\{{\d\}})?)+(?<!\{{[ie]\}}))$", r"\1"
    ),
    "pmatrix": replacing(
        r"(?s)\\left\[\\begin\{array\}\{[lcr]+\}(.*?)\\end\{array\}\\right\]", r"\\begin{pmatrix}\1\\end{pmatrix}"
    ),
    "index renamed": lambda gold, _: (
        re.sub(r"(?<![\\a-zA-Z])[nm](?![a-zA-Z])", "j", gold)
        if re.fullmatch(r"(?:y=)?\\sum_\{([nm])=[^+-]*", gold)
        else None
    ),
    "as text": replacing(r"^[A-Za-z][a-z]{3,}$", r"\\text{\g<0>}"),
    "letter": lambda gold, random: (
        random.choice(["({})", r"\text{{{}}}", r"\textbf{{({})}}"]).format(gold)
        if re.fullmatch("[A-D]", gold)
        else None
    ),
    "letters apart": replacing(r"^(?=..)A?B?C?D?$", lambda m: ", ".join(m[0])),
}


def other_sign(gold: str, random: Random) -> str | None:
    if (number := value(gold)) is not None:
        return (gold[1:].strip() if gold[0] == "-" else f"-{gold}") if number else None
    if not (parts := formula(gold)):
        return None
    # An added constant takes any sign.
    found = terms(parts[1])
    places = [i for i, term in enumerate(found) if not re.search(r"(?<![\\a-z])(?:[cCK]|a_)|^[-+]? ?0 ?$", term)]
    if not places:
        return None
    term = found[place := random.choice(places)].strip()
    found[place] = {"+": "-" + term[1:], "-": "+" + term[1:]}.get(term[0], "-" + term)
    return parts[0] + "".join(found).lstrip("+")


def other_digit(gold: str, random: Random) -> str | None:
    """One of the first three digits of a number that is part of the result: no label, working or rounded value."""
    hidden = re.sub(
        r"_ ?(?:\{[^{}]*\}|\w)|\\approx.*|\\mathrm.*|\([a-z].*\)$|\{\d\}(?=\\end)", lambda m: " " * len(m[0]), gold
    )
    start = hidden.rfind("=") + 1
    numbers = [found for found in re.finditer(r"[\d.]*\d", hidden) if found.start() >= start]
    if not numbers:
        return None
    number = random.choice(numbers)
    place = random.choice([i for i in range(*number.span()) if gold[i] != "."][:3])
    return gold[:place] + random.choice([digit for digit in "23456789" if digit != gold[place]]) + gold[place + 1 :]


def dropped_factor(body: str, _: Random) -> str | None:
    factor = r"(?:(?<![\\a-zA-Z])[a-zA-Z](?:\^\{\d\})?|\\pi|\\sqrt\{[2-9]\})"
    product = re.fullmatch(rf"(.*[1-9}}]|.*(?<![\\a-zA-Z])[a-zA-Z]|.*\\pi) ?{factor}", body)
    return product[1] if product and not re.search(r"[_^]$|/|\\[a-z]*$(?<!\\pi)", product[1]) else None


def dropped_term(body: str, random: Random) -> str | None:
    found = terms(body)
    places = [i for i, term in enumerate(found) if not re.fullmatch(r"[-+]? ?[cCK0] ?", term)]
    if len(found) < 2 or not places:
        return None
    del found[random.choice(places)]
    return "".join(found).lstrip("+ ")


def dropped_member(gold: str, _: Random) -> str | None:
    found = members(gold) or members(gold, ";")
    values = list(map(value, found))
    return ", ".join(found[:-1]) if found and None not in values and values[-1] not in values[:-1] else None


def other_order(gold: str, _: Random) -> str | None:
    """A tuple, a list in square brackets or the answers to several blanks, from last to first."""
    inside = re.fullmatch(r"([(\[])(.*)([)\]])", unsized(gold))
    found = members(inside[2]) if inside else members(gold, ";")
    if not found or None in (ends := (value(found[0]), value(found[-1]))) or ends[0] == ends[1]:
        return None
    return inside[1] + ", ".join(reversed(found)) + inside[3] if inside else "; ".join(reversed(found))


def without_brackets_reversed(gold: str, random: Random) -> str | None:
    return found[1:-1] if (found := other_order(gold, random)) and found[0] in "([" else None


def other_direction(gold: str, _: Random) -> str | None:
    pieces = re.split(f"({RELATION})", gold)
    if len(pieces) < 3 or not all(map(is_side, pieces[::2])):
        return None
    pieces[1::2] = map(opposite, pieces[1::2])
    return "".join(pieces)


def other_end(gold: str, _: Random) -> str | None:
    if ends := interval(gold):
        if "infty" not in ends[1]:
            return f"{'[' if ends[0] == '(' else '('}{ends[1]}, {ends[2]}{ends[3]}"
        return None if "infty" in ends[2] else f"{ends[0]}{ends[1]}, {ends[2]}{']' if ends[3] == ')' else ')'}"
    if r"\cup" in gold:
        return re.sub(r"(?<=\d)((?:\\right)?)\]", r"\1)", gold, count=1)
    sides = re.split(RELATION, gold)
    is_bound = len(sides) > 1 and all(map(is_side, sides)) and re.search(r"(?<![\\a-z])[a-z]", gold)
    return (
        re.sub(r"\\([lg])eq?(?:slant)?(?![a-z])", lambda m: "<" if m[1] == "l" else ">", gold, count=1)
        if is_bound
        else None
    )


def inverted(body: str, _: Random) -> str | None:
    found = re.fullmatch(rf"(-?)\\frac{GROUP}{GROUP}", body)
    return rf"{found[1]}\frac{{{found[3]}}}{{{found[2]}}}" if found and found[2] != found[3] else None


def rows_exchanged(gold: str, _: Random) -> str | None:
    found = re.fullmatch(r"(\\left\[\\begin\{array\}\{[lcr]+\})([-\d &\\]+)(\\end\{array\}\\right\])", gold)
    rows = [row.strip() for row in found[2].split(r"\\")] if found else []
    return found[1] + r" \\ ".join(reversed(rows)) + found[3] if rows and rows[0] != rows[-1] else None


DIFFERENT: dict[str, Rewrite] = {
    "sign": other_sign,
    "digit": other_digit,
    "dropped factor": in_formula(dropped_factor),
    "dropped term": in_formula(dropped_term),
    "dropped member": dropped_member,
    "dropped root": in_formula(replacing(r"^(\d* ?)\\sqrt\{([2-9]|\d{2,})\}$", r"\1(\2)")),
    "dropped bars": in_formula(replacing(r"\\ln ?\|(\d* ?[a-z](?:[-+]\d+)?|\\(?:sin|cos) [a-z])\|", r"\\ln(\1)")),
    "division moved": in_formula(replacing(r"\\ln ?(\|[^|]*\|) / (\d+)", r"\\ln\\frac{\1}{\2}")),
    "other variable": in_formula(replacing(r"^(.*)(?<![\\a-zA-Z_{])[xtn](?![a-zA-Z(])", r"\1w")),
    "dropped prime": replacing(r"^([fgy])\^\{\\prime\}(?=.*=)", r"\1"),
    "one sign of two": lambda gold, _: (
        gold.replace(r"\pm", "+") if re.fullmatch(r"[^=]*=?[^=,]*\\pm[^=,]*", gold) else None
    ),
    "rows exchanged": rows_exchanged,
    "inverted": in_formula(inverted),
    "order": other_order,
    "order, without brackets": without_brackets_reversed,
    "direction": other_direction,
    "open end": other_end,
    "other letter": lambda gold, random: (
        random.choice("ABCD".replace(gold, "")) if re.fullmatch("[A-D]", gold) else None
    ),
    "dropped letter": replacing(r"^(?=..)A?B?C?D?$", lambda m: m[0][:-1]),
    "negation": lambda gold, _: {"True": "False", "False": "True", "Yes": "No", "No": "Yes"}.get(gold),
}
