"""An interpreter for the factors of a formula. Only its own functions run: nothing is `eval`ed."""

import ast
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array

MAX_DEGREE = 10
MAX_NODES = 200

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_UNARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.positive, "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs, "sin": np.sin, "cos": np.cos,
}  # fmt: skip
_BINARY_FUNCTIONS: dict[str, Callable[..., Any]] = {"pmax": np.maximum, "pmin": np.minimum}
_STATEFUL_FUNCTIONS = ("center", "scale")
_OUTER_FUNCTIONS = {"C": 1, "factor": 1, "offset": 1, "poly": 2, "cbind": 2}
"""The argument count of each function that is valid only as a whole factor."""
FUNCTION_NAMES = (*_UNARY_FUNCTIONS, *_BINARY_FUNCTIONS, *_STATEFUL_FUNCTIONS, *_OUTER_FUNCTIONS)
_QUOTED_PREFIX = "_quoted_"


@frozen
class Factor:
    """A validated factor of a formula."""

    text: str
    function: str
    """One of `_OUTER_FUNCTIONS`, "raw_poly", or "" for any other expression."""
    arguments: tuple[ast.expr, ...]

    @property
    def column(self) -> str | None:
        """The column's name, if the first argument is nothing else."""
        node = self.arguments[0]
        return node.id if isinstance(node, ast.Name) else None

    def list_columns(self) -> list[str]:
        return [name for node in self.arguments for name in _iter_columns(node, self.text)]


def fold_name(name: str) -> str:
    """Names that differ only in case, width or spacing are equal, as in the reader."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(maxsize=256)
def parse_factor(text: str) -> Factor:
    """Raises MixselError for anything but columns, numbers, operators and `FUNCTION_NAMES`."""
    source = re.sub(r"`([^`]*)`", lambda match: _QUOTED_PREFIX + match[1].encode().hex(), text)
    try:
        root = ast.parse(source.strip(), mode="eval").body
        nodes = list(ast.walk(root))
        for node in nodes:
            if isinstance(node, ast.Name) and node.id.startswith(_QUOTED_PREFIX):
                node.id = bytes.fromhex(node.id.removeprefix(_QUOTED_PREFIX)).decode()
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _build_error(text) from None
    if len(nodes) > MAX_NODES:
        raise _build_error(text)
    factor = Factor(text, "", (root,))
    match root:
        case ast.Call(ast.Name("poly"), [_, ast.Constant(int(degree))] as arguments, keywords):
            options = [ast.unparse(keyword).lower() for keyword in keywords]
            if not 1 <= degree <= MAX_DEGREE or options not in ([], ["raw=true"], ["raw=t"]):
                raise _build_error(text)
            factor = Factor(text, "raw_poly" if options else "poly", tuple(arguments))
        case ast.Call(ast.Name(name), arguments, []) if name != "poly":
            if _OUTER_FUNCTIONS.get(name) == len(arguments):
                factor = Factor(text, name, tuple(arguments))
    factor.list_columns()  # validates every node
    return factor


def _iter_columns(node: ast.expr, text: str) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Constant) and type(node.value) in (int, float)):
        for operand in _split_node(node, text)[1]:
            yield from _iter_columns(operand, text)


def _split_node(node: ast.expr, text: str) -> tuple[Callable[..., Any] | str, list[ast.expr]]:
    """The whitelisted function of `node`, or the name of a stateful one, and its operands."""
    match node:
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)], [left, right]
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            return _OPERATORS[type(comparison)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(name), [operand], []) if name in _UNARY_FUNCTIONS:
            return _UNARY_FUNCTIONS[name], [operand]
        case ast.Call(ast.Name(name), [operand], []) if name in _STATEFUL_FUNCTIONS:
            return name, [operand]
        case ast.Call(ast.Name(name), [left, right], []) if name in _BINARY_FUNCTIONS:
            return _BINARY_FUNCTIONS[name], [left, right]
    raise _build_error(text)


def _build_error(text: str) -> MixselError:
    return MixselError(Note("regression.invalid_factor", factor=text, functions=FUNCTION_NAMES))


@frozen(eq=False)
class Interpreter:
    """Evaluates expressions on some rows."""

    get_column: Callable[[str], Array]
    row_count: int
    state: dict[str, tuple[float, ...]]
    """The constants of each stateful call. One that is absent is estimated and added."""

    def evaluate_node(self, node: ast.expr) -> Array:
        """(rows,) values, which need not be finite."""
        if isinstance(node, ast.Name):
            return self.get_column(node.id)
        if isinstance(node, ast.Constant):
            return np.full(self.row_count, float(repr(node.value)))
        function, nodes = _split_node(node, "")
        operands = [self.evaluate_node(operand) for operand in nodes]
        if not isinstance(function, str):
            return np.asarray(function(*operands), dtype=np.float64)
        key = ast.unparse(node)
        if key not in self.state:
            deviation = operands[0].std(ddof=1) if function == "scale" else 1.0
            self.state[key] = float(operands[0].mean()), float(deviation)
        mean, deviation = self.state[key]
        return np.asarray((operands[0] - mean) / deviation)

    def evaluate_polynomial(self, factor: Factor) -> Array:
        """(rows, degree) powers or, as in R, orthonormal polynomials by their recurrence."""
        x = self.evaluate_node(factor.arguments[0])
        degree = ast.literal_eval(factor.arguments[1])
        if factor.function == "raw_poly":
            return np.asarray(x[:, None] ** np.arange(1, degree + 1))
        columns = [np.zeros(len(x))]
        column = np.ones(len(x))
        for power in range(degree + 1):
            key = f"{factor.text}[{power}]"
            if key not in self.state:
                squares = column @ column
                self.state[key] = float(x * column @ column / squares), float(np.sqrt(squares))
            shift, norm = self.state[key]
            columns.append(column / norm)
            column = (x - shift) * columns[-1] - norm * columns[-2]
        return np.column_stack(columns[2:])
