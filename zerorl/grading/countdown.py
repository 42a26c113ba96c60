"""Check a Countdown expression. It is parsed into a tree of four operations and never run."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from zerorl.grading.notation import normalize

MAX_LENGTH = 200
EXPRESSION = re.compile(r"[(\d][\d ()]*(?:(?:[-+*/×÷]|\\times|\\div|\\cdot)[\d ()]+)+")
_OPERATIONS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def fault(expression: str, numbers: Sequence[int], target: Fraction) -> str | None:
    """What is wrong with the expression, or None if it solves the puzzle."""
    if len(expression) > MAX_LENGTH:
        return f"the expression is over {MAX_LENGTH} characters"
    text = re.sub(r"\\times|\\cdot|x", "*", normalize(expression)).replace(r"\div", "/")
    for _ in numbers:
        text = re.sub(r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))", text)
    sides = [side.strip() for side in text.split("=")]
    text = max(sides, key=len)
    if len(sides) > 2 or any(side not in (text, str(target)) for side in sides):
        return "it is not one expression that equals the target"
    used: list[int] = []
    try:
        if not re.fullmatch(r"[0-9 ()+*/-]+", text) or re.search(r"[\d)] *\(", text):
            raise SyntaxError
        value = _evaluate(ast.parse(text, mode="eval").body, used)
    except SyntaxError:
        return "it is not an expression in whole numbers, + - * / and brackets"
    except ZeroDivisionError:
        return "it divides by zero"
    if sorted(used) != sorted(numbers):
        return "it does not use each given number exactly once"
    return None if value == target else f"it makes {value}, not {target}"


def _evaluate(node: ast.expr, used: list[int]) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return _OPERATIONS[type(node.op)](_evaluate(node.left, used), _evaluate(node.right, used))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_evaluate(node.operand, used)
    raise SyntaxError
