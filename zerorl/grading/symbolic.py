"""Whether two formulas, relations or sets are equal. Only the worker processes of `workers.py` import this.

Formulas are equal if they agree to `DIGITS` digits at several points, wherever both are real.
"""

import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from random import Random
from typing import Any, NamedTuple

import sympy
from sympy.core.function import AppliedUndef

from zerorl.grading.latex import UnreadableError, parse
from zerorl.grading.notation import MIRRORED, RELATION, bracketed, items, split
from zerorl.grading.quantities import is_float

MEMORY_BYTES = 2**30
ORPHAN_SECONDS = 20
DIGITS = 60
FLOAT_DIGITS = 14
SERIES_TERMS = 8
_SCALES = (1, 0.3, 10, 3, 1000)
_INVERSES = (
    sympy.log,
    sympy.asin,
    sympy.acos,
    sympy.atan,
    sympy.acot,
    sympy.asec,
    sympy.acsc,
    sympy.acosh,
    sympy.atanh,
)
_STEPS = (sympy.floor, sympy.ceiling, sympy.Mod)
_SET_OPERATIONS = {r"\\setminus|\\backslash": sympy.Complement, r"\\cup": sympy.Union, r"\\cap": sympy.Intersection}

Point = dict[Any, Any]


class Chain(NamedTuple):
    """An equation or inequality, or several in a row."""

    sides: tuple[Any, ...]
    relations: tuple[str, ...]

    def reversed(self) -> "Chain":
        return Chain(self.sides[::-1], tuple(MIRRORED.get(relation, relation) for relation in self.relations[::-1]))


@lru_cache(maxsize=1024)
def read(text: str) -> Any:
    """The formula, chain or set, or None if the text is not mathematics."""
    with suppress(UnreadableError):
        if len(sides := split(text, RELATION.pattern)) > 1:
            return Chain(tuple(map(parse, sides)), tuple(RELATION.findall(text)))
        is_set = bracketed(text) or text.startswith(r"\{") or re.search("|".join(_SET_OPERATIONS), text)
        return _set(text) if is_set else parse(text)
    return None


def _set(text: str) -> Any:
    for operator, operation in _SET_OPERATIONS.items():
        if len(parts := split(text, operator)) > 1:
            return reduce(operation, map(_set, parts))
    if text.startswith(r"\{") and items(text) != [text]:
        return sympy.FiniteSet(*map(parse, items(text)))
    if (interval := bracketed(text)) and len(interval[1]) == 2:
        brackets, (low, high) = interval[0], map(parse, interval[1])
        with suppress(TypeError, ValueError):
            if (low > high) is not sympy.true:  # All such intervals would be equal, as the empty set.
                return sympy.Interval(low, high, brackets[0] == "(", brackets[1] == ")")
    raise UnreadableError(text)


def equal(answer: str, gold: str) -> bool:
    a, b = read(answer), read(gold)
    if isinstance(a, Chain) and isinstance(b, Chain):
        return _same_chain(a, b) or _same_chain(a.reversed(), b)
    if isinstance(a, sympy.Set) and isinstance(b, sympy.Set):
        return bool(a == b)
    if not isinstance(a, sympy.Expr) or not isinstance(b, sympy.Expr):
        return False
    if is_float(gold):
        return not a.free_symbols and not a.is_Matrix and bool(_agree_at(a / b, sympy.Integer(1), {}, FLOAT_DIGITS))
    return _same(a, b)


def _same_chain(a: Chain, b: Chain) -> bool:
    if a.relations != b.relations or len(a.sides) != len(b.sides):
        return False
    if all(map(_same, a.sides, b.sides)):
        return True
    if len(a.sides) > 2 or any(side.is_Matrix for side in (*a.sides, *b.sides)):
        return False
    # One is a multiple of the other, and a positive one if they are inequalities.
    ours, theirs = a.sides[0] - a.sides[1], b.sides[0] - b.sides[1]
    if not ours.free_symbols or ours.free_symbols != theirs.free_symbols or (ours + theirs).has(sympy.Sum):
        return False
    factor = (ours / theirs).xreplace(next(_points(ours, theirs, seed=1)))
    is_allowed = _value(factor, {}, 15) and (a.relations[0] in ("=", r"\ne") or factor.evalf().is_positive)
    return bool(is_allowed) and _same(ours, factor * theirs)


def _same(a: Any, b: Any) -> bool:
    if a.is_Matrix or b.is_Matrix:
        return a.is_Matrix and b.is_Matrix and a.shape == b.shape and all(map(_same, a, b))
    if a.has(sympy.nan, sympy.zoo) or b.has(sympy.nan, sympy.zoo):
        return False
    if a == b:
        return True
    a, b = _evaluable(_with_constants_of(a, b), b)
    if (gap := a - b).is_Rational or gap.has(sympy.Sum, sympy.Product, sympy.oo, -sympy.oo, sympy.nan):
        return bool(gap == 0)
    # A formula with bars, roots or steps may hold in one region only, and is compared at every point.
    compared, has_regions = 0, any(_branches(x) or x.has(sympy.Abs, sympy.Max, sympy.Min, *_STEPS) for x in (a, b))
    for point in _points(a, b):
        is_real = _is_real_at(a, point), _is_real_at(b, point)
        if is_real[0] != is_real[1] and a.count(sympy.Abs) != b.count(sympy.Abs):
            return False  # The bars in ln|x| are there to widen its domain.
        if all(is_real) and (agree := _agree_at(a, b, point)) is not None:
            if not agree:
                return False
            if (compared := compared + 1) > 1 and not has_regions:
                break
    return compared > 1 or bool(_agree_at(a, b, next(_points(a, b))))


def _with_constants_of(a: Any, b: Any) -> Any:
    """`a` with the constants of integration in the letter case that `b` gives them, as in C_1 for c_1."""
    renamed = {
        symbol: sympy.Symbol(symbol.name.swapcase())
        for symbol in a.free_symbols - b.free_symbols
        if re.fullmatch(r"[cC]_\d", symbol.name) or (symbol.name in "cC" and a.is_Add and symbol in a.args)
    }
    return a.xreplace({old: new for old, new in renamed.items() if new not in a.free_symbols})


def _evaluable(a: Any, b: Any) -> tuple[Any, Any]:
    """With series summed or, if both have one, cut to their first terms; and with a formula for each unknown `f`."""
    are_series = a.has(sympy.Sum) and b.has(sympy.Sum)

    def first_terms(term: Any, *limits: Any) -> Any:
        *inner, (index, first, last) = limits
        return sympy.Sum(term, *inner, (index, first, first + SERIES_TERMS - 1 if last == sympy.oo else last))

    def some_function(call: Any) -> Any:
        own = sympy.Symbol(f"{call.func}()")
        return sum(sympy.exp(sympy.sin(own * (i + 1) + argument)) for i, argument in enumerate(call.args))

    def evaluable(formula: Any) -> Any:
        if formula.has(sympy.Sum, sympy.Product):
            formula = (formula.replace(sympy.Sum, first_terms) if are_series else formula).doit()
            formula = formula.replace(sympy.Piecewise, lambda converging, *_: converging[0])
        return formula.replace(lambda part: isinstance(part, AppliedUndef), some_function)

    return evaluable(a), evaluable(b)


def _points(a: Any, b: Any, seed: int = 0) -> Iterator[Point]:
    """Values of each size for the variables: positive ones, then negative, then mixed. In floors, n is an integer."""
    symbols, random = sorted(a.free_symbols | b.free_symbols, key=str), Random(seed)
    has_steps = a.has(*_STEPS) or b.has(*_STEPS)
    for place in range(3 * len(_SCALES) if symbols else 1):
        point = {}
        for i, symbol in enumerate(symbols):
            sign = (1, -1, (-1) ** (i + place))[place // len(_SCALES)]
            size = random.uniform(1, 2) * _SCALES[(place + i * (place // 2 % 2)) % len(_SCALES)]
            is_count = has_steps and symbol.name in "kmnN"
            point[symbol] = (
                sympy.Integer(int(size) + place) if is_count else sympy.Rational(int(sign * size * 997), 997)
            )
        yield point


def _branches(formula: Any) -> list[Any]:
    """The parts that are real only for some values."""
    return [*(power for power in formula.atoms(sympy.Pow) if not power.exp.is_Integer), *formula.atoms(*_INVERSES)]


def _is_real_at(formula: Any, point: Point) -> bool:
    values = (_value(part, point, 15) for part in _branches(formula))
    return all(value is not None and value.is_real for value in values)


def _value(formula: Any, point: Point, digits: int) -> Any:
    with suppress(TypeError, ValueError, ArithmeticError):
        value = formula.xreplace(point) if formula.has(*_STEPS) else formula
        value = value.evalf(digits, subs=point)
        if all(part.is_Number and part.is_finite for part in value.as_real_imag()):
            return value
    return None


def _agree_at(a: Any, b: Any, point: Point, digits: int = DIGITS) -> bool | None:
    """None if either has no value there. Large values must agree in `digits` decimal places, and small ones in as
    many significant digits."""
    if (rough := _value(b, point, 15)) is None or abs(rough) > 10**1000:
        return None
    precision = digits + 10 + len(str(int(abs(rough))))
    ours, theirs = _value(a, point, precision), _value(b, point, precision)
    if ours is None or theirs is None:
        return None
    return bool(abs(ours - theirs) <= min(abs(theirs) or 1, 1) * sympy.Rational(1, 10**digits))


def limit_resources() -> None:
    """Cap the memory, and the processor time too, which ends this process if its parent died while it was stuck."""
    if sys.platform == "win32":
        return
    import resource

    limits = [(resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, int(time.process_time()) + ORPHAN_SECONDS)]
    if sys.platform == "linux":
        limits.append((resource.RLIMIT_AS, MEMORY_BYTES))
    for kind, limit in limits:
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))


def set_up() -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    equal(r"\sqrt{x}(1+x)", r"x^{3/2}+\sqrt{x}")  # SymPy's first use is slow, and must not count against a verdict.


def compare(answer: str, gold: str) -> tuple[bool | str, float]:
    """Whether the two are equal, or else the name of the error that was raised; and the processor time that it took."""
    limit_resources()
    start = time.process_time()
    try:
        result: bool | str = equal(answer, gold)
    except Exception as error:
        result = type(error).__name__
    return result, time.process_time() - start
