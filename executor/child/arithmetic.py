"""Arithmetic without `eval`. The checks only parse; evaluating happens in the sandbox."""

import ast
import math
import operator
from collections.abc import Callable

LONGEST_EXPRESSION = 1000
# About 4,000 digits, just under what Python will print.
_LARGEST_BITS = 13_000
_CHARACTERS = frozenset("0123456789+-*/%().eE_ \t\r\n")
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_EXPECTED = "use only numbers, parentheses and + - * / // % **"


def parse(expression: str) -> ast.expr:
    """Raises ValueError unless the text is plain arithmetic."""
    if len(expression) > LONGEST_EXPRESSION:
        raise ValueError(f"the expression is longer than {LONGEST_EXPRESSION} characters")
    if not _CHARACTERS.issuperset(expression):
        raise ValueError(_EXPECTED)
    try:
        tree = ast.parse(" ".join(expression.split()), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"the expression is incomplete or malformed; {_EXPECTED}") from None
    pending = [tree]
    for node in pending:
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            pending += node.left, node.right
        elif isinstance(node, ast.UnaryOp) and type(node.op) in _OPERATORS:
            pending.append(node.operand)
        elif not (isinstance(node, ast.Constant) and isinstance(node.value, int | float)):
            raise ValueError(_EXPECTED)
    return tree


def evaluate(node: ast.expr) -> float:
    if isinstance(node, ast.BinOp):
        left, right = evaluate(node.left), evaluate(node.right)
        growing = isinstance(node.op, ast.Pow) and abs(left) > 1 and right > 0
        if growing and right > _LARGEST_BITS / math.log2(abs(left)):
            raise OverflowError("the result is too large")
        value: object = _OPERATORS[type(node.op)](left, right)
    elif isinstance(node, ast.UnaryOp):
        value = _OPERATORS[type(node.op)](evaluate(node.operand))
    else:
        value = node.value if isinstance(node, ast.Constant) else None
    if not isinstance(value, int | float):
        raise ValueError("the result is not a real number")
    if value.bit_length() > _LARGEST_BITS if isinstance(value, int) else not math.isfinite(value):
        raise OverflowError("the result is too large")
    return value
