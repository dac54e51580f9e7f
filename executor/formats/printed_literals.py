"""Arguments that a model prints as Python's literals, or as Gemma's. Nothing is evaluated."""

import ast
import re
import warnings
from typing import Any

from fumehood.executor.formats.cursor import Cursor
from fumehood.executor.formats.strict_json import DEEPEST_NESTING, JsonError, object_of

# Before Python 3.11.5, a possessive group goes on from wherever its last, failed round stopped.
# An atomic group inside it puts that place back.
_PYTHON_STRING = "|".join(
    rf"{quote}(?>\\.|(?!{quote})[^\\])*+(?:{quote}|\Z)" for quote in ('"' * 3, "'" * 3, '"', "'")
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_GEMMA_QUOTE = r'<\|"\|>|<escape>'


def python_calls(cursor: Cursor) -> list[tuple[str, Any]]:
    """The name and arguments of each call in `[name(key=value), ...]`, or of one such call."""
    start, depth = cursor.position, 0
    tokens = re.compile(rf"{_PYTHON_STRING}|([\[({{])|([\])}}])", re.DOTALL)
    for token in tokens.finditer(cursor.text, start):
        depth += bool(token[1]) - bool(token[2])
        if token[2] and depth <= 0:
            cursor.position = token.end()
            break
    else:
        raise JsonError("incomplete_call", "the call's brackets never close; send it again")
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of escapes such as "\d".
            tree = ast.parse(cursor.text[start : cursor.position].strip(), mode="eval").body
        return [_call(each) for each in (tree.elts if isinstance(tree, ast.List) else [tree])]
    except JsonError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it is nested too deeply")
        raise JsonError("invalid_proposal", f"the call is not valid Python: {reason}") from None


def _call(node: ast.expr) -> tuple[str, Any]:
    if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
        raise JsonError("invalid_proposal", "write each call as name(key=value), naming every key")
    pairs = [(str(each.arg), _literal(each.value)) for each in node.keywords]
    return ast.unparse(node.func), object_of(pairs)


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(elements) | ast.Tuple(elements):
            return [_literal(each) for each in elements]
        case ast.Dict(keys, values):
            names = [_literal(each) for each in keys]
            if all(isinstance(name, str) for name in names):
                return object_of([*zip(names, map(_literal, values), strict=True)])
    raise JsonError("invalid_arguments", "an argument must be a literal value, as in JSON")


def gemma_value(cursor: Cursor, depth: int = 0) -> Any:
    """JSON, but with bare keys, and with a token in place of each quotation mark."""
    if depth > DEEPEST_NESTING:
        raise JsonError("too_deep", f"nested deeper than the limit of {DEEPEST_NESTING}")
    if cursor.take(_GEMMA_QUOTE):
        return cursor.until(_GEMMA_QUOTE, "the end of a string")
    opening = cursor.take(r"([\[{])")
    if not opening:
        return cursor.json()
    closing = r"\}" if opening[1] == "{" else r"\]"
    items: list[Any] = []
    while not cursor.take(closing):
        if items:
            cursor.expect(",", "a comma")
        if opening[1] == "[":
            items.append(gemma_value(cursor, depth + 1))
        else:
            key = cursor.expect(rf"(?:{_GEMMA_QUOTE})?([^\s:<{{}}]++)(?:{_GEMMA_QUOTE})?:", "a key")
            items.append((key[1], gemma_value(cursor, depth + 1)))
    return items if opening[1] == "[" else object_of(items)
