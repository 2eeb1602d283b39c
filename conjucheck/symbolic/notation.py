"""Conversion of index notation to SymPy's sums and matrix expressions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, count

import sympy
from sympy import Add, Expr, Indexed, KroneckerDelta, MatrixSymbol, Mul, Symbol
from sympy.matrices.expressions import DiagMatrix, FunctionMatrix, HadamardProduct, MatrixExpr
from sympy.matrices.expressions.matexpr import MatrixElement

from conjucheck.symbolic.algebra import (
    Entry,
    Index,
    Largest,
    SliceIndex,
    Term,
    Total,
    UnsupportedExpressionError,
    create_entry,
    get_free_indices,
    get_names,
    open_total,
    split_by_indices,
)
from conjucheck.symbolic.functions import MaxOver
from conjucheck.symbolic.matrices import (
    add_matrices,
    multiply_matrices,
    split_product,
    transpose_matrix,
)

type IndexSymbols = Mapping[Index, Symbol]


@dataclass(frozen=True)
class _Edge:
    """A matrix whose rows and columns run over the two `indices`."""

    indices: tuple[Index, Index]
    matrix: MatrixExpr


class Notation:
    """The names in one derivation. `shapes` gives the size symbols of every array."""

    def __init__(self, reserved_names: Collection[str]) -> None:
        self.shapes: dict[str, tuple[Symbol, ...]] = {}
        self.symmetric_names: set[str] = set()
        self.data_sizes: set[Symbol] = set()
        self.observed_names: set[str] = set()
        self._names = set(reserved_names)

    def copy(self) -> Notation:
        notation = Notation(self._names)
        notation.shapes, notation.data_sizes = dict(self.shapes), self.data_sizes
        notation.symmetric_names = set(self.symmetric_names)
        notation.observed_names = self.observed_names
        return notation

    def reserve_name(self, *candidates: str) -> str:
        """Return the first unused candidate, or else the last one with a number appended."""
        numbered = (f"{candidates[-1]}{number}" for number in count(2))
        name = next(name for name in chain(candidates, numbered) if name not in self._names)
        self._names.add(name)
        return name

    def name_indices(self, indices: Sequence[Index], symbols: IndexSymbols) -> dict[Index, Symbol]:
        """Extend `symbols` with a letter for each index: i for observations, and else j or k."""
        symbols = dict(symbols)
        for index in indices:
            letters = "ilrs" if index.size in self.data_sizes else "jklrs"
            names = chain(letters, (f"j{number}" for number in count(2)))
            candidates = (Symbol(name) for name in names if name not in self._names)
            symbols[index] = next(s for s in candidates if s not in symbols.values())
        return symbols

    def transpose_matrix(self, matrix: MatrixExpr) -> MatrixExpr:
        return transpose_matrix(matrix, self.symmetric_names)

    def create_matrix_symbol(self, name: str) -> MatrixSymbol:
        return MatrixSymbol(name, *(*self.shapes[name], 1)[:2])

    def get_entry(self, matrix: MatrixExpr, row: Expr, column: Expr) -> Expr:
        """Return one entry of `matrix` in index notation."""
        scalar, factors = split_product(matrix)
        match product := multiply_matrices(*factors):
            case sympy.ZeroMatrix():
                return sympy.S.Zero
            case sympy.Identity():
                return scalar * KroneckerDelta(row, column)
            case MatrixSymbol():
                indices = (row, column)[: len(self.shapes[product.name])]
                return scalar * create_entry(product.name, indices)
        return scalar * Entry(product, row, column)

    def convert_scalar(self, expression: Expr, symbols: IndexSymbols) -> Expr:
        """Return `expression` in SymPy's classes, with `symbols` for its free indices."""
        match expression:
            case Index():
                return symbols[expression]
            case Entry():
                matrix, *indices = expression.args
                return MatrixElement(matrix, *(self.convert_scalar(i, symbols) for i in indices))
            case SliceIndex():
                return self.convert_scalar(expression.args[0], symbols)
            case Total() if (product := self._convert_contraction(expression)) is not None:
                return product
            case Total() | Largest():
                body, *indices = expression.args
                indices.sort(key=lambda index: index.size not in self.data_sizes)
                inner_symbols = self.name_indices(indices, symbols)
                body = self.convert_scalar(body, inner_symbols)
                if isinstance(expression, Largest):
                    return reduce(lambda f, i: MaxOver(f, inner_symbols[i], i.size), indices, body)
                return sympy.Sum(body, *((inner_symbols[i], 0, i.size - 1) for i in indices[::-1]))
            case sympy.Max() | sympy.Min() | sympy.Abs():
                arguments = (self.convert_scalar(part, symbols) for part in expression.args)
                return expression.func(*arguments, evaluate=False)
        if not expression.has(Index, Entry):
            return expression
        return expression.func(*(self.convert_scalar(part, symbols) for part in expression.args))

    def _convert_contraction(self, total: Total) -> Expr | None:
        """Return a quadratic form or a trace for `total`, unless a plain sum is as clear."""
        body = total.args[0]
        index_sets = {get_free_indices(factor) for factor in Mul.make_args(body)}
        is_contraction = len(index_sets) > 1 and len(total.args) > 2
        is_nested = any(map(get_free_indices, body.atoms(Total, Entry)))
        if get_free_indices(total) or not (is_contraction or is_nested):
            return None
        scalar, _, _ = self._contract_term(open_total(total), ())
        return None if scalar is None or scalar.has(FunctionMatrix, HadamardProduct) else scalar

    def convert_matrix(self, expression: Expr, row: Index, column: Index | None) -> MatrixExpr:
        """Return the matrix with the entries `expression`; a column vector if `column` is None."""
        kept = (row,) if column is None else (row, column)
        if not get_free_indices(expression) <= set(kept):
            raise UnsupportedExpressionError("a batch of matrices")
        return add_matrices(self._convert_product(term, kept) for term in Add.make_args(expression))

    def _convert_product(self, product: Expr, kept: tuple[Index, ...]) -> MatrixExpr:
        constant, dependent = split_by_indices(product, kept)
        if dependent.is_Add:
            parts = (self._convert_product(constant * part, kept) for part in dependent.args)
            return add_matrices(parts)
        scalar, weights, edges = self._contract_term(Term((), dependent), kept)
        coefficient = self.convert_scalar(constant, {})
        if scalar is None:
            return multiply_matrices(self._tabulate_entries(dependent, kept), scalar=coefficient)
        factors = [self._combine_weights(weights[kept[0]], kept[0])]
        if edges:
            row, column = kept
            factors = [
                *map(DiagMatrix, weights[row]),
                self._merge_edges(edges, row),
                *map(DiagMatrix, weights[column]),
            ]
        elif len(kept) == 2:
            factors.append(self.transpose_matrix(self._combine_weights(weights[kept[1]], kept[1])))
        return multiply_matrices(*factors, scalar=coefficient * scalar)

    def _contract_term(
        self, term: Term, kept: tuple[Index, ...]
    ) -> tuple[Expr | None, dict[Index, list[MatrixExpr]], list[_Edge]]:
        """Sum over the term's indices by matrix products, treating its factors as a graph.

        Return a scalar factor, which is None if that is impossible; the vectors at each index in
        `kept`; and the matrices between those indices.
        """
        summed, factors = list(term.indices), list[Expr]()
        for factor in self._generate_factors(term.product):
            if isinstance(factor, Total):
                opened = open_total(factor)
                summed += opened.indices
                factors += self._generate_factors(opened.product)
            else:
                factors.append(factor)
        scalar: Expr = sympy.S.One
        weights: dict[Index, list[MatrixExpr]] = {index: [] for index in (*kept, *summed)}
        edges = []
        for factor in factors:
            indices = sorted(
                get_free_indices(factor), key=lambda i: (i.size not in self.data_sizes, i.name)
            )
            if len(indices) > 2:
                return None, weights, []
            if len(indices) == 2:
                edges.append(_Edge((indices[0], indices[1]), self._convert_factor(factor, indices)))
            elif indices:
                weights[indices[0]].append(self._convert_factor(factor, indices))
            else:
                scalar *= self.convert_scalar(factor, {})
        while summed:
            incident = {i: [edge for edge in edges if i in edge.indices] for i in summed}
            index = min(summed, key=lambda i: (len(incident[i]), -len(weights[i])))
            if len(incident[index]) > 2:
                return None, weights, []
            summed.remove(index)
            edges = [edge for edge in edges if index not in edge.indices]
            vectors = weights.pop(index)
            others = [next(i for i in edge.indices if i != index) for edge in incident[index]]
            matrices = [self._merge_edges([edge], index) for edge in incident[index]]
            if not matrices:
                scalar *= self._sum_vectors(vectors, index)
                continue
            left = self.transpose_matrix(matrices[0])
            if len(matrices) == 1:
                vector = multiply_matrices(left, self._combine_weights(vectors, index))
                weights[others[0]].append(vector)
                continue
            product = multiply_matrices(left, *map(DiagMatrix, vectors), matrices[1])
            if others[0] != others[1]:
                edges.append(_Edge((others[0], others[1]), product))
            elif summed == others[:1] and not edges and not weights[others[0]]:
                return scalar * sympy.Trace(product), weights, []
            else:
                return None, weights, []
        return scalar, weights, edges

    @staticmethod
    def _generate_factors(product: Expr) -> Iterator[Expr]:
        for factor in Mul.make_args(product):
            base, exponent = factor.as_base_exp()
            yield from [base] * 2 if exponent == 2 and get_free_indices(base) else [factor]

    def _convert_factor(self, factor: Expr, indices: Sequence[Index]) -> MatrixExpr:
        row, column = indices[0], indices[1] if len(indices) > 1 else None
        if factor.is_Add:
            return self.convert_matrix(factor, row, column)
        if isinstance(factor, KroneckerDelta) and set(factor.args) == {row, column}:
            return sympy.Identity(row.size)
        matrix, arguments = None, tuple[Expr, ...]()
        if isinstance(factor, Indexed) and len(factor.indices) == len(indices):
            matrix, arguments = self.create_matrix_symbol(factor.base.name), factor.indices
        elif isinstance(factor, Entry):
            matrix, arguments = factor.args[0], factor.args[1 : 1 + len(indices)]
            matrix = matrix if column is not None or matrix.cols == 1 else None
        if matrix is not None and set(arguments) == set(indices):
            return matrix if arguments[0] == row else self.transpose_matrix(matrix)
        return self._tabulate_entries(factor, indices)

    def _tabulate_entries(self, expression: Expr, indices: Sequence[Index]) -> MatrixExpr:
        symbols = self.name_indices(indices, {})
        arguments = (*symbols.values(), Symbol("_"))[:2]
        function = sympy.Lambda(arguments, self.convert_scalar(expression, symbols))
        return FunctionMatrix(*(*(index.size for index in indices), 1)[:2], function)

    def _merge_edges(self, edges: Sequence[_Edge], row: Index) -> MatrixExpr:
        """Return the elementwise product of the matrices, with `row` as the row index."""
        matrices = [
            edge.matrix if edge.indices[0] == row else self.transpose_matrix(edge.matrix)
            for edge in edges
        ]
        return matrices[0] if len(matrices) == 1 else HadamardProduct(*matrices)

    def _combine_weights(self, vectors: Sequence[MatrixExpr], index: Index) -> MatrixExpr:
        if not vectors:
            return sympy.OneMatrix(index.size, 1)
        # A function of the data, such as a weight 1 / sd^2, becomes the diagonal matrix.
        *others, last = sorted(vectors, key=self._get_vector_order)
        return multiply_matrices(*map(DiagMatrix, others), last)

    def _get_vector_order(self, vector: MatrixExpr) -> tuple[bool, bool]:
        is_observed = not get_names(vector).isdisjoint(self.observed_names)
        return is_observed, not isinstance(vector, FunctionMatrix)

    def _sum_vectors(self, vectors: Sequence[MatrixExpr], index: Index) -> Expr:
        """Return the sum of the elementwise product of `vectors`."""
        ordered = sorted(vectors, key=lambda vector: len(split_product(vector)[1]))
        # A repeated vector belongs at both ends, as in r' diag(weights) r.
        ordered.sort(key=lambda vector: vectors.count(vector) < 2)
        first = ordered.pop(0) if len(ordered) > 1 else sympy.OneMatrix(index.size, 1)
        last, *weights = ordered
        scalar, factors = split_product(
            multiply_matrices(self.transpose_matrix(first), *map(DiagMatrix, weights), last)
        )
        product = multiply_matrices(*factors)
        product = min(product, self.transpose_matrix(product), key=sympy.default_sort_key)
        return scalar * MatrixElement(product, 0, 0)
