"""A parser for formulas such as "Gamma(shape=a + len(y), rate=b + sum(y))".

The text may come from anyone, so it is never passed to Python's or SymPy's parser. The grammar is:

    expression := term (("+" | "-") term)*
    term       := unary (("*" | "/" | "@") unary)*
    unary      := ("+" | "-") unary | "Σ" term | power
    power      := postfix (("**" | "^") unary)?
    postfix    := atom (".T" | "ᵀ" | "⁻¹" | "." name ["()"] | "[" integer ("," integer)* "]")*
    atom       := number | name | name "(" arguments ")" | "(" expression ")" | "[" arguments "]"
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from conjucheck.errors import InputError

MAX_FORMULA_LENGTH = 2000
MAX_NESTING_DEPTH = 32

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<operator>\*\*|⁻¹|Σ(?=[\s(])(?!\s*[-+*/@),])|[-+*/@^()\[\],=.ᵀ])"
    r"|(?P<name>(?![\dᵀ])[^\Wᵀ](?:[^\Wᵀ]|::)*)|(?P<other>\S))"
)
_MODULE_NAMES = ("np", "numpy", "linalg", "math", "cc")


class NodeKind(Enum):
    NUMBER = auto()
    NAME = auto()
    CALL = auto()
    CHAIN = auto()  # operands from left to right, with one operator between each pair
    LIST = auto()
    SUBSCRIPT = auto()


@dataclass(frozen=True)
class FormulaNode:
    """`label` is a number, a name or a function's name, and `text` is the node's source."""

    kind: NodeKind
    label: str
    text: str
    operands: tuple[FormulaNode, ...] = ()
    operators: tuple[str, ...] = ()
    keywords: dict[str, FormulaNode] = field(default_factory=dict)

    def generate_names(self) -> Iterator[str]:
        if self.kind is NodeKind.NAME:
            yield self.label
        for operand in (*self.operands, *self.keywords.values()):
            yield from operand.generate_names()


def parse_formula(text: str) -> FormulaNode:
    """Return the syntax tree of `text`, or raise InputError that gives the position of an error."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}."
        )
    parser = _Parser(text)
    node = parser.parse_expression()
    parser.require_token("")
    return node


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._position, self._depth = text, 0, 0
        self._tokens = [
            (kind, match[kind], match.start(kind))
            for match in _TOKEN.finditer(text)
            if (kind := match.lastgroup)
        ]
        self._tokens += [("end", "", len(text))] * 2

    def _peek_token(self, offset: int = 0) -> str:
        return self._tokens[self._position + offset][1]

    def _accept_token(self, *tokens: str) -> str | None:
        kind, token, _ = self._tokens[self._position]
        if token not in tokens or kind == "name":
            return None
        self._position += kind != "end"
        return token

    def require_token(self, token: str) -> None:
        if self._accept_token(token) is None:
            raise self._build_error(repr(token) if token else "an operator or the end")

    def _require_kind(self, kind: str, description: str) -> str:
        if self._tokens[self._position][0] != kind:
            raise self._build_error(description)
        self._position += 1
        return self._peek_token(-1)

    def _build_error(self, expected: str) -> InputError:
        _, token, offset = self._tokens[self._position]
        return InputError(
            f"The formula {self._text!r:.80} has {f'{token!r:.30}' if token else 'its end'} at "
            f"character {offset + 1}; expected {expected}."
        )

    def _get_source(self, start: int) -> str:
        return self._text[self._tokens[start][2] : self._tokens[self._position][2]].strip()

    def _increase_depth(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            raise InputError(f"The formula is nested more than {MAX_NESTING_DEPTH} levels deep.")

    @contextmanager
    def _enter_level(self) -> Iterator[None]:
        depth = self._depth
        self._increase_depth()
        yield
        self._depth = depth

    def parse_expression(self) -> FormulaNode:
        return self._parse_chain(("+", "-"), self._parse_term)

    def _parse_term(self) -> FormulaNode:
        return self._parse_chain(("*", "/", "@"), self._parse_unary)

    def _parse_chain(
        self, symbols: tuple[str, ...], parse_operand: Callable[[], FormulaNode]
    ) -> FormulaNode:
        start = self._position
        operands, operators = [parse_operand()], []
        while operator := self._accept_token(*symbols):
            operators.append(operator)
            operands.append(parse_operand())
        if not operators:
            return operands[0]
        source = self._get_source(start)
        return FormulaNode(NodeKind.CHAIN, "", source, tuple(operands), tuple(operators))

    def _build_call(self, name: str, start: int, *operands: FormulaNode) -> FormulaNode:
        return FormulaNode(NodeKind.CALL, name, self._get_source(start), operands)

    def _parse_unary(self) -> FormulaNode:
        start = self._position
        with self._enter_level():
            if sign := self._accept_token("+", "-"):
                operand = self._parse_unary()
                return operand if sign == "+" else self._build_call("negative", start, operand)
            if self._accept_token("Σ"):
                return self._build_call("sum", start, self._parse_term())
            base = self._parse_postfix()
            if self._accept_token("**", "^"):
                return self._build_call("power", start, base, self._parse_unary())
            return base

    def _parse_postfix(self) -> FormulaNode:
        start, node = self._position, self._parse_atom()
        while operator := self._accept_token(".", "ᵀ", "⁻¹", "["):
            self._increase_depth()
            if operator == "[":
                indices, _ = self._parse_arguments("]")
                node = FormulaNode(
                    NodeKind.SUBSCRIPT, "", self._get_source(start), (node, *indices)
                )
            elif operator == ".":
                name = self._require_kind("name", "a name such as T or sum")
                operands, keywords = (
                    self._parse_arguments(")") if self._accept_token("(") else ((), {})
                )
                name = "transpose" if name == "T" else name
                node = FormulaNode(
                    NodeKind.CALL, name, self._get_source(start), (node, *operands), (), keywords
                )
            else:
                node = self._build_call("transpose" if operator == "ᵀ" else "inv", start, node)
        return node

    def _parse_atom(self) -> FormulaNode:
        start = self._position
        if self._accept_token("("):
            node = self.parse_expression()
            self.require_token(")")
            return node
        if self._accept_token("["):
            operands, _ = self._parse_arguments("]")
            return FormulaNode(NodeKind.LIST, "", self._get_source(start), operands)
        if self._tokens[self._position][0] == "number":
            number = self._require_kind("number", "")
            return FormulaNode(NodeKind.NUMBER, number, number)
        while self._peek_token() in _MODULE_NAMES and self._peek_token(1) == ".":
            self._position += 2
        name = self._require_kind("name", "a number, a name or a bracket")
        if not self._accept_token("("):
            return FormulaNode(NodeKind.NAME, name, name)
        operands, keywords = self._parse_arguments(")")
        return FormulaNode(NodeKind.CALL, name, self._get_source(start), operands, (), keywords)

    def _parse_arguments(
        self, closer: str
    ) -> tuple[tuple[FormulaNode, ...], dict[str, FormulaNode]]:
        operands: list[FormulaNode] = []
        keywords: dict[str, FormulaNode] = {}
        while not self._accept_token(closer):
            if closer == ")" and (keywords or self._peek_token(1) == "="):
                if self._peek_token() in keywords:
                    raise self._build_error("a keyword that was not given before")
                name = self._require_kind("name", "a keyword")
                self.require_token("=")
                keywords[name] = self.parse_expression()
            else:
                operands.append(self.parse_expression())
            if self._peek_token() != closer and not self._accept_token(","):
                raise self._build_error(f"an operator, ',' or {closer!r}")
        return tuple(operands), keywords
