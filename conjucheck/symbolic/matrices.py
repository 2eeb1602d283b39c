"""Constructors of SymPy matrix expressions that keep products in the order of a textbook.

SymPy's own operators distribute inverses, and do not know which matrices are symmetric.
"""

from collections.abc import Collection, Iterable

import sympy
from sympy import Expr, Identity, Inverse, MatAdd, MatMul, MatrixSymbol, OneMatrix, Transpose
from sympy.matrices.expressions import DiagMatrix, MatrixExpr

from conjucheck.symbolic.algebra import take_logarithm
from conjucheck.symbolic.functions import Cholesky


def split_product(matrix: MatrixExpr) -> tuple[Expr, tuple[MatrixExpr, ...]]:
    """Return the scalar factor and the matrix factors."""
    if not isinstance(matrix, MatMul):
        return sympy.S.One, (matrix,)
    factors = tuple(factor for factor in matrix.args if isinstance(factor, MatrixExpr))
    return sympy.Mul(*(f for f in matrix.args if not isinstance(f, MatrixExpr))), factors


def get_summands(matrix: MatrixExpr) -> tuple[MatrixExpr, ...]:
    return matrix.args if isinstance(matrix, MatAdd) else (matrix,)


def multiply_matrices(*matrices: MatrixExpr, scalar: Expr = sympy.S.One) -> MatrixExpr:
    chain: list[MatrixExpr] = []
    for matrix in matrices:
        coefficient, factors = split_product(matrix)
        scalar *= coefficient
        for factor in factors:
            previous = chain[-1] if chain else None
            if isinstance(previous, Cholesky) and factor == Transpose(previous):
                chain[-1] = previous.args[0]
            elif _is_inverse_of(previous, factor) or _is_inverse_of(factor, previous):
                chain.pop()
            elif not isinstance(factor, Identity):
                chain.append(factor)
    if scalar == 0 or any(isinstance(factor, sympy.ZeroMatrix) for factor in chain):
        return sympy.ZeroMatrix(matrices[0].rows, matrices[-1].cols)
    chain = chain or [Identity(matrices[0].rows)]
    if scalar == 1:
        return chain[0] if len(chain) == 1 else MatMul(*chain)
    return MatMul(scalar, *chain)


def _is_inverse_of(candidate: MatrixExpr | None, matrix: MatrixExpr | None) -> bool:
    return isinstance(candidate, Inverse) and candidate.arg == matrix


def add_matrices(matrices: Iterable[MatrixExpr]) -> MatrixExpr:
    """Return the sum with like terms combined, and the shortest products first."""
    coefficients: dict[tuple[MatrixExpr, ...], Expr] = {}
    for matrix in matrices:
        for summand in get_summands(matrix):
            scalar, factors = split_product(summand)
            coefficients[factors] = coefficients.get(factors, 0) + scalar
    terms = [multiply_matrices(*factors, scalar=scalar) for factors, scalar in coefficients.items()]
    terms = [term for term in terms if not isinstance(term, sympy.ZeroMatrix)] or terms[:1]
    terms.sort(key=_get_term_order)
    return terms[0] if len(terms) == 1 else MatAdd(*terms)


def _get_term_order(term: MatrixExpr) -> tuple:
    scalar, factors = split_product(term)
    return scalar.could_extract_minus_sign(), len(factors), sympy.default_sort_key(term)


def extract_common_factor(matrix: MatrixExpr) -> MatrixExpr:
    """Return `matrix` with a scalar that multiplies every term written once."""
    scalars, chains = zip(*map(split_product, get_summands(matrix)), strict=True)
    if len(set(scalars)) > 1:
        return matrix
    return multiply_matrices(
        add_matrices(multiply_matrices(*chain) for chain in chains), scalar=scalars[0]
    )


def transpose_matrix(matrix: MatrixExpr, symmetric_names: Collection[str]) -> MatrixExpr:
    def transpose_part(part: MatrixExpr) -> MatrixExpr:
        return transpose_matrix(part, symmetric_names)

    match matrix:
        case Transpose():
            return matrix.arg
        case Inverse():
            return Inverse(transpose_part(matrix.arg))
        case MatMul():
            scalar, factors = split_product(matrix)
            return multiply_matrices(*map(transpose_part, reversed(factors)), scalar=scalar)
        case MatAdd() if matrix.is_square:
            return add_matrices(map(transpose_part, matrix.args))
        case OneMatrix() | sympy.ZeroMatrix():
            return matrix.func(matrix.cols, matrix.rows)
        case Identity() | DiagMatrix():
            return matrix
        case MatrixSymbol() if matrix.name in symmetric_names:
            return matrix
    return Transpose(matrix)


def invert_matrix(matrix: MatrixExpr) -> MatrixExpr:
    scalar, factors = split_product(matrix)
    product = multiply_matrices(*factors)
    if isinstance(product, Inverse):
        product = product.arg
    elif isinstance(product, sympy.KroneckerProduct):
        product = sympy.KroneckerProduct(*map(invert_matrix, product.args))
    elif not isinstance(product, Identity):
        product = Inverse(product)
    return multiply_matrices(product, scalar=1 / scalar)


def compute_log_determinant(matrix: MatrixExpr) -> Expr:
    scalar, factors = split_product(matrix)
    product = multiply_matrices(*factors)
    match product:
        case Identity():
            value = sympy.S.Zero
        case Inverse():
            value = -compute_log_determinant(product.arg)
        case Cholesky():
            value = compute_log_determinant(product.args[0]) / 2
        case _:
            value = sympy.log(sympy.Determinant(product))
    return value + matrix.rows * take_logarithm(scalar)
