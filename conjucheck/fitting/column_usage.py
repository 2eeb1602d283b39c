"""How a formula uses each column, which determines how the column is read and represented."""

import ast
import builtins
from collections.abc import Iterable, Iterator
from enum import Flag, auto
from typing import Any

from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names


class ColumnUsage(Flag):
    TERM = auto()  # x
    LEVELS = auto()  # C(x)
    STRING = auto()  # x == 'a', x.isin(['a']), x.str[0]
    NUMBER = auto()  # log(x)
    BOOLEAN = auto()  # ~x, x & z
    CALENDAR = auto()  # x.dt.month, x > '2024-01-31'
    DIGITS = auto()  # x > 20240131, x // 10000
    # The name may be a function or a module, so it is a column only if the table has one.
    OPTIONAL = auto()


def find_usages(factors: Iterable[Any]) -> dict[str, ColumnUsage]:
    """Return the usages of each column name in `factors`, which are formulaic factors."""
    usages: dict[str, ColumnUsage] = {}
    for factor in factors:
        for name, usage in _visit_factor(factor):
            usages[name] = usages.get(name, ColumnUsage(0)) | usage
    return usages


def find_max_lag(factors: Iterable[Any]) -> int:
    """Return the number of leading rows for which `lag` with a literal offset has no value."""

    def measure_lag(node: ast.AST) -> int:
        lag = max(map(measure_lag, ast.iter_child_nodes(node)), default=0)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "lag":
            match [*node.args[1:], *(keyword.value for keyword in node.keywords)]:
                case []:
                    return lag + 1
                case [ast.Constant(int(offset))]:
                    return lag + offset
        return lag

    trees = (
        _parse_expression(factor, {}) for factor in factors if factor.eval_method.value == "python"
    )
    return max(map(measure_lag, trees), default=0)


def _parse_expression(factor: Any, aliases: dict[str, str]) -> ast.expr:
    return ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval").body


def _visit_factor(factor: Any) -> Iterator[tuple[str, ColumnUsage]]:
    if factor.eval_method.value == "lookup":
        yield factor.expr, ColumnUsage.TERM
    elif factor.eval_method.value == "python":
        aliases: dict[str, str] = {}
        tree = _parse_expression(factor, aliases)
        local_names = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        for name, usage in _visit_node(tree, ColumnUsage.TERM):
            if name not in local_names:
                yield aliases.get(name, name), usage


def _visit_node(node: ast.AST, usage: ColumnUsage) -> Iterator[tuple[str, ColumnUsage]]:
    """Yield each name under `node`, with its usage. `usage` is that of the value of `node`."""
    children = list(ast.iter_child_nodes(node))
    constants = [child.value for child in children if isinstance(child, ast.Constant)]
    child_usage = ColumnUsage.CALENDAR if usage is ColumnUsage.CALENDAR else ColumnUsage.NUMBER
    match node:
        case ast.Name(name):
            is_builtin = name in TRANSFORMS or hasattr(builtins, name)
            yield name, (usage | ColumnUsage.OPTIONAL if is_builtin else usage)
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            yield name, usage
            children = []
        case ast.Call(ast.Name("C"), [data, *_]):
            yield from _visit_node(
                data,
                ColumnUsage.LEVELS | ColumnUsage.STRING
                if _has_string(node)
                else ColumnUsage.LEVELS,
            )
            children = children[2:]
        case ast.Call(ast.Name("I" | "lag"), [data, *_]):
            yield from _visit_node(data, usage)
            children = children[2:]
        case ast.Call(ast.Name()):
            children = children[1:]
        case ast.Call(ast.Attribute(data, "isin" | "eq" | "ne" | "map")) if _has_string(node):
            yield from _visit_node(data, ColumnUsage.STRING)
            children = children[1:]
        case ast.Attribute(attr="str"):
            child_usage = ColumnUsage.STRING
        case ast.Attribute(attr="dt"):
            child_usage = ColumnUsage.CALENDAR
        case ast.Compare(ops=[operator, *_]) if any(isinstance(value, str) for value in constants):
            child_usage = (
                ColumnUsage.STRING
                if isinstance(operator, ast.Eq | ast.NotEq)
                else ColumnUsage.CALENDAR
            )
        case ast.Compare() if any(
            isinstance(value, int) and 10**7 <= value < 10**14 for value in constants
        ):
            child_usage = ColumnUsage.DIGITS
        case ast.BinOp(op=ast.FloorDiv() | ast.Mod(), right=ast.Constant(100 | 10_000)):
            child_usage = ColumnUsage.DIGITS
        case ast.UnaryOp(ast.Invert()) | ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()):
            child_usage = ColumnUsage.BOOLEAN
    for child in children:
        yield from _visit_node(child, child_usage)


def _has_string(node: ast.Call) -> bool:
    """Return whether an argument that is not a column contains a string literal."""
    arguments = [*node.args[isinstance(node.func, ast.Name) :], *node.keywords]
    return any(
        isinstance(child, ast.Constant) and isinstance(child.value, str)
        for argument in arguments
        for child in ast.walk(argument)
    )
