"""Translation of a model's expression graph to its log joint density in index notation."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import sympy
from sympy import Add, Expr, KroneckerDelta, Symbol
from sympy.matrices.expressions import MatrixExpr

from conjucheck.backends.expression_graph import (
    Axes,
    DensityKind,
    DensityTerm,
    Dimension,
    ExpressionGraph,
    InputKind,
    MatrixStructure,
    Node,
    Operation,
    broadcast_axes,
)
from conjucheck.symbolic.algebra import (
    Index,
    SliceIndex,
    UnsupportedExpressionError,
    build_sum,
    convert_number,
    create_entry,
    create_index,
    depends_on,
    raise_power,
    split_by_indices,
    take_logarithm,
)
from conjucheck.symbolic.functions import Cholesky, IsLess, Where
from conjucheck.symbolic.matrices import compute_log_determinant, invert_matrix
from conjucheck.symbolic.notation import Notation

type Indices = tuple[Expr, ...]
type MatrixFunction = Callable[[Expr, Expr], Expr]

_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": Add,
    "sub": operator.sub,
    "mul": sympy.Mul,
    "truediv": operator.truediv,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "pow": raise_power,
    "sqr": lambda x: x**2,
    "sqrt": lambda x: raise_power(x, sympy.S.Half),
    "abs": lambda x: sympy.Abs(x, evaluate=x.is_number),
    "sign": sympy.sign,
    "exp": sympy.exp,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log": take_logarithm,
    "log1p": lambda x: take_logarithm(1 + x),
    "log1mexp": lambda x: take_logarithm(1 - sympy.exp(x)),
    "softplus": lambda x: sympy.log(1 + sympy.exp(x)),
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "xlogy": lambda x, y: x * take_logarithm(y),
    "gammaln": sympy.loggamma,
    "cos": sympy.cos,
    "sin": sympy.sin,
    "tanh": sympy.tanh,
    "erf": sympy.erf,
    "erfc": sympy.erfc,
    "i0": lambda x: sympy.besseli(0, x),
    "maximum": lambda x, y: sympy.Max(x, y, evaluate=False),
    "minimum": lambda x, y: sympy.Min(x, y, evaluate=False),
    "eq": KroneckerDelta,
    "neq": lambda x, y: 1 - KroneckerDelta(x, y),
    "lt": IsLess,
    "le": lambda x, y: 1 - IsLess(y, x),
    "gt": lambda x, y: IsLess(y, x),
    "ge": lambda x, y: 1 - IsLess(x, y),
    "and": sympy.Mul,
    "or": lambda x, y: x + y - x * y,
    "invert": lambda x: 1 - x,
}


@dataclass(frozen=True)
class _Choice:
    """A switch between functions of the free variables. `condition` is 0 or 1.

    Functions are applied to each branch, so that log(switch(c, a, b)) is linear in log a and log b.
    """

    condition: Expr
    first: Expr | _Choice
    second: Expr | _Choice


def _apply_function(function: Callable[..., Expr], *arguments: Expr | _Choice) -> Expr | _Choice:
    choice = next((argument for argument in arguments if isinstance(argument, _Choice)), None)
    if choice is None:
        return function(*arguments)

    def apply_to_branch(branch: str) -> Expr | _Choice:
        selected = (
            getattr(a, branch) if isinstance(a, _Choice) and a.condition == choice.condition else a
            for a in arguments
        )
        return _apply_function(function, *selected)

    return _Choice(choice.condition, apply_to_branch("first"), apply_to_branch("second"))


def _resolve_choice(value: Expr | _Choice) -> Expr:
    if not isinstance(value, _Choice):
        return value
    condition = value.condition
    first, second = _resolve_choice(value.first), _resolve_choice(value.second)
    candidates = [first]
    if isinstance(condition, KroneckerDelta) and not any(a.is_number for a in condition.args):
        # A censored observation equals its bound, so the branches can share more terms.
        left, right = condition.args
        candidates += [first.xreplace({left: right}), first.xreplace({right: left})]
    second_terms = set(Add.make_args(second))
    first = max(candidates, key=lambda c: len(second_terms.intersection(Add.make_args(c))))
    common = Add(*second_terms.intersection(Add.make_args(first)))
    return common + condition * (first - common) + (1 - condition) * (second - common)


class LogJoint:
    """The log density of each variable of a model, and the inequalities that bound its support.

    Each of `inequalities` is non-negative, for all values of its free indices. A term that cannot
    be translated is an undefined function of its variables, and `unsupported` gives the reason.
    """

    def __init__(self, graph: ExpressionGraph) -> None:
        self.graph = graph
        names = [name for entry in graph.inputs for name in (entry.name, *entry.aliases)]
        self.notation = Notation([*names, *(term.name for term in graph.terms), "I"])
        self.sizes: dict[Dimension, Symbol] = {}
        self._get_element = cache(self._build_element)
        self._declare_arrays()
        self.terms: dict[str, Expr] = {}
        self.inequalities: list[Expr] = []
        self.unsupported: dict[str, str] = {}
        for term in graph.terms:
            try:
                self.terms[term.name] = self._translate_density(term)
                self.inequalities += map(self._translate_inequality, term.inequalities)
            except UnsupportedExpressionError as error:
                nodes = filter(None, (term.value, *term.parameters))
                names = sorted({name for node in nodes for name in _generate_variable_names(node)})
                self.terms[term.name] = sympy.Function(f"logp_{term.name}")(*map(Symbol, names))
                self.unsupported[term.name] = str(error)

    def _declare_arrays(self) -> None:
        graph, notation = self.graph, self.notation
        observed = [entry for entry in graph.inputs if entry.kind is InputKind.OBSERVED]
        arrays = {
            t.name: t.value.axes for t in graph.terms if t.value and t.name not in graph.variables
        }
        arrays |= {entry.name: entry.axes for entry in observed}
        if not arrays:  # the likelihood is a potential
            arrays = {
                e.name: e.axes
                for e in graph.inputs
                if e.axes and e.axes[0] and not e.axes[0].is_fixed
            }
        rows = {axes[0].root: name for name, axes in reversed(arrays.items()) if axes and axes[0]}
        is_vector = {
            term.value.axes[-1].root
            for term in graph.terms
            if term.value and term.kind not in (DensityKind.ELEMENTWISE, DensityKind.CATEGORICAL)
            if term.value.axes[-1]
        }
        rows = {row: name for row, name in rows.items() if row not in is_vector or len(rows) == 1}
        for dimension, name in rows.items():
            candidates = ("n", "N", f"n_{name}") if len(rows) == 1 else (f"n_{name}",)
            self.sizes[dimension] = Symbol(notation.reserve_name(*candidates))
        notation.observed_names.update(entry.name for entry in observed)
        notation.data_sizes.update(self.sizes.values())
        arrays = {**graph.variables, **{entry.name: entry.axes for entry in graph.inputs}}
        for name, axes in arrays.items():
            notation.shapes[name] = tuple(self.get_size(axis, name) for axis in filter(None, axes))
        notation.symmetric_names.update(
            (entry.name for entry in graph.inputs if entry.structure is MatrixStructure.SYMMETRIC),
            (term.name for term in graph.terms if term.kind is DensityKind.WISHART),
        )

    @property
    def unit_sizes(self) -> set[Symbol]:
        return {size for axis, size in self.sizes.items() if axis.is_fixed and axis.length == 1}

    def get_size(self, dimension: Dimension, array_name: str = "") -> Symbol:
        if dimension.root not in self.sizes:
            name = self.notation.reserve_name("d", f"d_{array_name}" if array_name else "d")
            self.sizes[dimension.root] = Symbol(name)
        return self.sizes[dimension.root]

    def create_indices(self, axes: Axes) -> Indices:
        return tuple(sympy.S.Zero if a is None else create_index(self.get_size(a)) for a in axes)

    def get_value(self, node: Node, indices: Indices, axes: Axes | None = None) -> Expr:
        """Return the entry of `node`, after it is broadcast to `axes`, at `indices`."""
        return _resolve_choice(self._get_broadcast_element(node, indices, axes or node.axes))

    def _get_broadcast_element(self, node: Node, indices: Indices, axes: Axes) -> Expr | _Choice:
        offset = len(axes) - len(node.axes)
        triples = zip(node.axes, axes[offset:], indices[offset:], strict=True)
        return self._get_element(
            node,
            tuple(
                index if axis and target and axis.length == target.length else sympy.S.Zero
                for axis, target, index in triples
            ),
        )

    def _build_element(self, node: Node, indices: Indices) -> Expr | _Choice:
        operands, attribute = node.operands, node.attribute
        match node.operation:
            case Operation.NUMBER:
                return convert_number(attribute)
            case Operation.INPUT:
                return create_entry(attribute.name, indices)
            case Operation.VARIABLE:
                return create_entry(attribute, indices)
            case Operation.SIZE:
                return self.get_size(attribute)
            case Operation.RANGE:
                return indices[0]
            case Operation.IDENTITY_MATRIX:
                return KroneckerDelta(*indices)
            case Operation.DIAGONAL_MATRIX:
                return KroneckerDelta(*indices) * self.get_value(operands[0], indices[:1])
            case Operation.BROADCAST:
                return self._get_broadcast_element(operands[0], indices, node.axes)
            case Operation.ELEMENTWISE:
                values = [self._get_broadcast_element(x, indices, node.axes) for x in operands]
                if attribute == "switch":
                    return self._build_switch(_resolve_choice(values[0]), *values[1:])
                return _apply_function(
                    _FUNCTIONS.get(attribute, sympy.Function(attribute)), *values
                )
            case Operation.TRANSPOSE:
                by_axis = dict(zip(attribute, indices, strict=True))
                source = (by_axis.get(axis, sympy.S.Zero) for axis in range(len(operands[0].axes)))
                return self._get_element(operands[0], tuple(source))
            case Operation.SUM:
                kept, fresh = iter(indices), self.create_indices(operands[0].axes)
                inner = tuple(i if k in attribute else next(kept) for k, i in enumerate(fresh))
                return _sum_over(self.get_value(operands[0], inner), [fresh[k] for k in attribute])
            case Operation.MATMUL:
                (left, right), (*batch, row, column) = operands, indices
                shared = left.axes[-1] or right.axes[-2]
                (inner_index,) = self.create_indices((shared,))
                left_axes = (*node.axes[:-1], shared)
                right_axes = (*node.axes[:-2], shared, node.axes[-1])
                product = self.get_value(left, (*batch, row, inner_index), left_axes)
                product *= self.get_value(right, (*batch, inner_index, column), right_axes)
                return _sum_over(product, [inner_index])
            case Operation.INVERSE | Operation.CHOLESKY:
                matrix = self._bind_matrix(operands[0], indices[:-2], operands[0].axes)
                is_inverse = node.operation is Operation.INVERSE
                return matrix.get_power_entry(*indices[-2:], is_inverse=is_inverse)
            case Operation.INDEX:
                return self._get_element(operands[0], self._select_indices(node, indices))
            case Operation.STACK:
                *entries, value = (self._get_element(operand, ()) for operand in operands)
                for position, entry in reversed(list(enumerate(entries))):
                    value = self._build_switch(KroneckerDelta(indices[0], position), entry, value)
                return value
        raise UnsupportedExpressionError(attribute)

    def _build_switch(
        self, condition: Expr, first: Expr | _Choice, second: Expr | _Choice
    ) -> Expr | _Choice:
        if condition.is_Number:
            return second if condition.is_zero else first
        if any(
            isinstance(branch, _Choice) or depends_on(branch, self.graph.variables)
            for branch in (first, second)
        ):
            return _Choice(condition, first, second)
        return Where(condition, first, second)

    def _select_indices(self, node: Node, indices: Indices) -> Indices:
        """Return the operand's indices for one entry of an indexing operation."""
        selectors = node.attribute
        positions = [k for k, selector in enumerate(selectors) if isinstance(selector, Node)]
        start = positions[0] if positions else 0
        stop = start + len(indices) - (len(selectors) - len(positions))
        remaining = iter(indices[:start] + indices[stop:])
        selected = []
        for selector in selectors:
            if isinstance(selector, Node):
                selected.append(
                    self.get_value(selector, indices[start:stop], node.axes[start:stop])
                )
            elif selector is None:
                selected.append(next(remaining))
            else:
                selected.append(SliceIndex(selector.start + selector.step * next(remaining)))
        return tuple(selected)

    def _bind_matrix(self, node: Node, batch: Indices, axes: Axes) -> _SquareMatrix:
        row, column = self.create_indices(axes[-2:])
        if not isinstance(row, Index) or not isinstance(column, Index):
            raise UnsupportedExpressionError("a matrix with a broadcast axis")
        return _SquareMatrix(
            self.get_value(node, (*batch, row, column), axes), row, column, self.notation
        )

    def _translate_inequality(self, operands: tuple[Node, Node]) -> Expr:
        axes = broadcast_axes(*(node.axes for node in operands))
        indices = self.create_indices(axes)
        smaller, larger = (self.get_value(node, indices, axes) for node in operands)
        return larger - smaller

    def _translate_density(self, term: DensityTerm) -> Expr:
        if term.kind is DensityKind.ELEMENTWISE or term.value is None:
            indices = self.create_indices(term.parameters[0].axes)
            density = _cancel_log_gammas(self.get_value(term.parameters[0], indices))
            return _sum_over(density, indices)
        value, first, last = term.value, term.parameters[0], term.parameters[-1]
        rank = {DensityKind.CATEGORICAL: 0, DensityKind.WISHART: 2}.get(term.kind, 1)
        batch_axes = value.axes[: len(value.axes) - rank]
        batch, axis = (
            self.create_indices(batch_axes),
            last.axes[-1] if rank == 0 else value.axes[-1],
        )
        if axis is None:
            raise UnsupportedExpressionError("a vector with a broadcast axis")
        j, k = self.create_indices((axis, axis))
        size = self.get_size(axis)

        def get_entry(node: Node, *indices: Expr) -> Expr:
            return self.get_value(node, (*batch, *indices), (*batch_axes, *[axis] * len(indices)))

        def get_log_probability(index: Expr) -> Expr:
            element = self._get_broadcast_element(last, (*batch, index), (*batch_axes, axis))
            return _resolve_choice(_apply_function(take_logarithm, element))

        def bind_matrix(node: Node) -> _SquareMatrix:
            return self._bind_matrix(node, batch, (*batch_axes, axis, axis))

        match term.kind:
            case DensityKind.CATEGORICAL:
                density = get_log_probability(get_entry(value))
            case DensityKind.MULTINOMIAL:
                counts = get_entry(value, j)
                body = counts * get_log_probability(j) - sympy.loggamma(counts + 1)
                density = sympy.loggamma(get_entry(first) + 1) + _sum_over(body, [j])
            case DensityKind.DIRICHLET:
                alpha = get_entry(first, j)
                density = _sum_over((alpha - 1) * sympy.log(get_entry(value, j)), [j])
                density -= compute_log_beta(alpha, j)
            case DensityKind.MULTIVARIATE_NORMAL:
                cov = bind_matrix(last)
                left, right = (get_entry(value, i) - get_entry(first, i) for i in (j, k))
                quadratic = _sum_over(left * cov.get_power_entry(j, k) * right, [j, k])
                density = -(quadratic + cov.log_determinant + size * sympy.log(2 * sympy.pi)) / 2
            case DensityKind.WISHART:
                (inner,) = self.create_indices((axis,))
                entry = _sum_over(get_entry(last, j, inner) * get_entry(last, k, inner), [inner])
                scale, df = _SquareMatrix(entry, j, k, self.notation), get_entry(first)
                trace = _sum_over(scale.get_power_entry(j, k) * get_entry(value, j, k), [j, k])
                density = (df - size - 1) / 2 * bind_matrix(value).log_determinant - trace / 2
                density -= compute_wishart_normaliser(df, scale.log_determinant, size)
        return _sum_over(density, batch)


@dataclass(frozen=True)
class _SquareMatrix:
    """The matrix whose entry at (`row`, `column`) is `entry`."""

    entry: Expr
    row: Index
    column: Index
    notation: Notation

    def _factorise(self) -> tuple[Expr, MatrixExpr | None]:
        """Return a scalar and a matrix, or the diagonal entry at `row` and None."""
        if KroneckerDelta(self.row, self.column) in sympy.Mul.make_args(self.entry):
            return self.entry.xreplace({self.column: self.row}), None
        scalar, entry = split_by_indices(self.entry, (self.row, self.column))
        return scalar, self.notation.convert_matrix(entry, self.row, self.column)

    def get_power_entry(self, row: Expr, column: Expr, *, is_inverse: bool = True) -> Expr:
        """Return one entry of the inverse, or else of the Cholesky factor."""
        scalar, matrix = self._factorise()
        scalar = raise_power(scalar, sympy.S.NegativeOne if is_inverse else sympy.S.Half)
        if matrix is None:
            return KroneckerDelta(row, column) * scalar.xreplace({self.row: row})
        matrix = invert_matrix(matrix) if is_inverse else Cholesky(matrix)
        return scalar * self.notation.get_entry(matrix, row, column)

    @property
    def log_determinant(self) -> Expr:
        scalar, matrix = self._factorise()
        value = build_sum(take_logarithm(scalar), [self.row])
        return value if matrix is None else value + compute_log_determinant(matrix)


def compute_log_beta(alpha: Expr, index: Index) -> Expr:
    """Return the log of the multivariate beta function of `alpha`, a vector over `index`."""
    return build_sum(sympy.loggamma(alpha), [index]) - sympy.loggamma(build_sum(alpha, [index]))


def compute_wishart_normaliser(df: Expr, scale_log_determinant: Expr, size: Symbol) -> Expr:
    index = create_index(size)
    log_gamma = build_sum(sympy.loggamma((df - index) / 2), [index])
    log_gamma += size * (size - 1) / 4 * sympy.log(sympy.pi)
    return df * (size * sympy.log(2) + scale_log_determinant) / 2 + log_gamma


def _cancel_log_gammas(density: Expr) -> Expr:
    """Apply log Gamma(x + 1) = log Gamma(x) + log x where both occur, as in Beta(x, 1)."""
    arguments = {call.args[0] for call in density.atoms(sympy.loggamma)}
    return density.xreplace(
        {
            sympy.loggamma(x + 1): sympy.loggamma(x) + sympy.log(x)
            for x in arguments
            if x + 1 in arguments
        }
    )


def _sum_over(body: Expr, indices: Sequence[Expr]) -> Expr:
    return build_sum(body, [index for index in indices if isinstance(index, Index)])


def _generate_variable_names(node: Node, visited: set[Node] | None = None) -> Iterator[str]:
    visited = set() if visited is None else visited
    if node.operation is Operation.VARIABLE:
        yield node.attribute
    selectors = node.attribute if node.operation is Operation.INDEX else ()
    for operand in (*node.operands, *selectors):
        if isinstance(operand, Node) and operand not in visited:
            visited.add(operand)
            yield from _generate_variable_names(operand, visited)
