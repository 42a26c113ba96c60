"""Read a normalised formula into SymPy, by the conventions of written mathematics. Only the workers import this.

math-verify's parser is not used, since what it misreads becomes a reward: it takes `2(3)` for 5, `y'` for `y`, and
`\\ln|x|/5` for the logarithm of a fifth. Here, whatever is not understood is an `UnreadableError`.
"""

import re
from collections.abc import Callable
from typing import Any

import sympy

from zerorl.grading.notation import matrix
from zerorl.grading.quantities import rational

_TOKEN = re.compile(
    r"\\begin\{(\w+)\}.*?\\end\{\1\}|\\(?:text|operatorname)\{[^{}]*\}"
    r"|\d*\.\d* ?\\(?:overline|bar)\{\d+\}|\d+ ?\\frac ?\{ ?\d+ ?\} ?\{ ?\d+ ?\}|\d+\.?\d*|\.\d+"
    r"|\\[a-zA-Z]+|\.\.\.|!!|\\?\S"
)
_GREEK = re.compile(
    r"\\(?:var)?(?i:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|upsilon"
    r"|phi|chi|psi|omega|hbar|ell)"
)
_TRIGONOMETRIC = [name + h for name in ("sin", "cos", "tan", "cot", "sec", "csc") for h in ("", "h")]
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{rf"\{name}": getattr(sympy, name) for name in _TRIGONOMETRIC},
    **{rf"\arc{name}": getattr(sympy, f"a{name}") for name in _TRIGONOMETRIC},
    **dict.fromkeys((r"\log", r"\lg"), lambda x: sympy.log(x, 10)),
    **{r"\ln": sympy.log, r"\exp": sympy.exp, r"\max": sympy.Max, r"\min": sympy.Min, r"\Gamma": sympy.gamma},
    **{r"\gcd": sympy.igcd, r"\lcm": sympy.ilcm},
}
_ENCLOSING: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **{opening: (closing, lambda x: x) for opening, closing in ("()", "[]", "{}")},
    **{"|": ("|", sympy.Abs), r"\lfloor": (r"\rfloor", sympy.floor), r"\lceil": (r"\rceil", sympy.ceiling)},
}
_CONSTANTS = {r"\pi": sympy.pi, r"\infty": sympy.oo, "e": sympy.E, "i": sympy.I}
_ELLIPSES = ("...", r"\cdots", r"\ldots", r"\dots")
_ACCENTS = (r"\bar", r"\overline", r"\hat", r"\tilde", r"\dot", r"\ddot", r"\vec", r"\overrightarrow")
_TIMES, _DIVIDED, _MODULO = ("*", r"\cdot", r"\times"), ("/", r"\div"), (r"\mod", r"\bmod")
_NO_FACTOR = {"", *"+-,)]}", *_TIMES, *_DIVIDED, *_MODULO, r"\rfloor", r"\rceil", r"\over", r"\choose"}


class UnreadableError(ValueError):
    """The text is not a formula."""


def parse(text: str) -> Any:
    """A SymPy expression or matrix. It is built from its parts, so no text is ever evaluated as code."""
    if (number := rational(text)) is not None:
        return sympy.Rational(number)
    parser = _Parser(text)
    try:
        expression = parser.sum()
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:  # such as a number plus a matrix
        raise UnreadableError(text) from error
    parser.expect("")
    return expression


class _Parser:
    """Recursive descent. From loosest to tightest: sum, product, factors side by side, power, atom."""

    def __init__(self, text: str) -> None:
        words = (re.sub(r"\\operatorname\{ ?(\w+) ?\}", r"\\\1", token[0]) for token in _TOKEN.finditer(text))
        self.tokens = ["", "", "", "", *reversed(list(words))]
        self.closing = ""
        """What ends the innermost group, which tells a closing bar from an opening one."""
        self.degree: Any = sympy.Integer(1)
        self.indices: set[str] = set()

    @property
    def next(self) -> str:
        return self.tokens[-1]

    def take(self, *wanted: str) -> str:
        """The next token, if it is one of `wanted`."""
        return self.tokens.pop() if self.next in wanted else ""

    def expect(self, wanted: str) -> None:
        if self.tokens.pop() != wanted:
            raise UnreadableError(wanted)

    def sum(self) -> Any:
        total = self.product()
        while self.next in ("+", "-"):
            total += self.product()
        if joint := self.take(r"\over", r"\choose"):
            return total / self.sum() if joint == r"\over" else sympy.binomial(total, self.sum())
        return total

    def product(self) -> Any:
        value = self.factors()
        while operator := self.take(*_TIMES, *_DIVIDED, *_MODULO):
            other = self.factors()
            value = value * other if operator in _TIMES else value / other if operator in _DIVIDED else value % other
        return value

    def factors(self) -> Any:
        """They bind more tightly than a slash, so `1/2x` is `1/(2x)`."""
        if sign := self.take("+", "-"):
            return self.factors() if sign == "+" else -self.factors()
        value = self.power()
        while self.has_factor():
            value *= self.power()
        return value

    def has_factor(self) -> bool:
        return self.next not in _NO_FACTOR and self.next != self.closing

    def power(self) -> Any:
        value = self.atom()
        while suffix := self.take("^", "!", "!!", "°", "%"):
            if suffix == "^":
                exponent = self.atom()
                value = value.T if value.is_Matrix and exponent == sympy.Symbol("T") else value**exponent
            elif suffix in "°%":
                value *= self.degree if suffix == "°" else sympy.Rational(1, 100)
            else:
                value = sympy.factorial(value) if suffix == "!" else sympy.factorial2(value)
        return value

    def atom(self) -> Any:
        if not (token := self.tokens.pop()):
            raise UnreadableError("it ends early")
        if token in _ELLIPSES:
            return sympy.Symbol("...")
        if token[0] in "0123456789.":
            return self.number(token)
        if token in _ENCLOSING:
            closing, function = _ENCLOSING[token]
            return function(*self.members(closing))
        if token == r"\frac":
            return self.atom() / self.atom()
        if token == r"\binom":
            return sympy.binomial(self.atom(), self.atom())
        if token == r"\sqrt":
            index = self.atom() if self.next == "[" else 2
            return sympy.root(self.atom(), index)
        if token in (r"\sum", r"\prod"):
            return self.series(sympy.Sum if token == r"\sum" else sympy.Product)
        if token in _FUNCTIONS and (token != r"\Gamma" or self.next == "("):
            return self.application(token)
        if rows := matrix(token.replace("{vmatrix}", "{matrix}")):
            entries = sympy.ImmutableMatrix([list(map(parse, row)) for row in rows])
            return entries.det() if "{vmatrix}" in token else entries
        return self.symbol(token)

    def number(self, token: str) -> Any:
        if re.match(r"\.?\d", self.next):
            raise UnreadableError("two numbers side by side")
        if (value := rational(token)) is None:  # such as 2\frac{5}{3}, which is a product or a mixed number
            raise UnreadableError(token)
        return sympy.Rational(value)

    def members(self, closing: str) -> list[Any]:
        outer, self.closing = self.closing, closing
        found = [self.sum()]
        while self.take(","):
            found.append(self.sum())
        self.expect(closing)
        self.closing = outer
        return found

    def label(self) -> str:
        """A subscript, or what an accent stands on, as text."""
        if not self.take("{"):
            return self.tokens.pop()
        parts = []
        while self.next not in ("}", ""):
            parts.append(self.label())
        self.expect("}")
        return re.sub(r"\\text|[{} ]", "", "".join(parts))

    def symbol(self, token: str) -> Any:
        if token in _ACCENTS:
            name, is_vector = self.label(), "vec" in token or "arrow" in token
            name = name if is_vector and len(name) == 1 else ("vec " if is_vector else f"{token} ") + name
        elif token.isalpha() or token in _CONSTANTS or _GREEK.fullmatch(token) or token.startswith(r"\text{"):
            name = re.sub(r"\\text|var|[{} ]", "", token)
        else:
            raise UnreadableError(token)
        while mark := self.take("_", "'"):
            name += mark + (self.label() if mark == "_" else "")
        if name in _CONSTANTS and name not in self.indices:
            return _CONSTANTS[name]
        # x(x+1) is a product, but f(x), y'(x) and y(0) are values of functions.
        is_at_number = self.tokens[-2][:1].isdigit() and self.tokens[-3] in (")", ",") and self.tokens[-4] != "^"
        if (name in ("f", "g") or name.endswith("'") or is_at_number) and self.take("("):
            return sympy.Function(name)(*self.members(")"))
        return sympy.Symbol(name)

    def application(self, name: str) -> Any:
        base = self.atom() if name == r"\log" and self.take("_") else None
        exponent = self.atom() if self.take("^") else 1
        outer = self.degree
        if name[1:] in _TRIGONOMETRIC:
            name, exponent = (rf"\arc{name[1:]}", 1) if exponent == -1 else (name, exponent)
            self.degree = sympy.pi / 180
        arguments = self.members(")") if self.take("(") else [self.argument()]
        self.degree = outer
        return (_FUNCTIONS[name](*arguments) if base is None else sympy.log(*arguments, base)) ** exponent

    def argument(self) -> Any:
        """Without brackets, it is a coefficient and the letters after it: `\\sin 2t \\cos t` has two factors."""
        if self.next in _ENCLOSING:
            return self.atom()
        value = -self.power() if self.take("-") else self.power()
        while self.has_factor() and self.next not in (*_FUNCTIONS, "e", r"\sum"):
            if value.free_symbols and not (self.next.isalpha() or _GREEK.fullmatch(self.next) or self.next == r"\pi"):
                break
            value *= self.power()
        return value / self.power() if (value / sympy.pi).is_Rational and self.take("/") else value

    def series(self, kind: Callable[..., Any]) -> Any:
        self.expect("_")
        self.expect("{")
        index = self.tokens.pop()
        self.expect("=")
        (first,) = self.members("}")
        self.expect("^")
        last = self.atom()
        self.indices.add(index)
        return kind(self.product(), (sympy.Symbol(index), first, last))
