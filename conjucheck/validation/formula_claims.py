"""Claims that are formulas: strings, or SymPy expressions."""

import inspect
import keyword
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from conjucheck.analytic import distributions
from conjucheck.arguments import list_aliases
from conjucheck.backends.protocol import Values
from conjucheck.errors import FormulaError, InputError, format_unknown_variable
from conjucheck.validation.formula_evaluation import evaluate_node, validate_node
from conjucheck.validation.formula_parser import FormulaNode, NodeKind, parse_formula

# Other common names: the parameter here is the given value to the power of the exponent.
_OTHER_PARAMETERS: dict[str, dict[str, tuple[str, float]]] = {
    "Gamma": {"alpha": ("shape", 1), "beta": ("rate", 1), "scale": ("rate", -1)},
    "InverseGamma": {"alpha": ("shape", 1), "beta": ("scale", 1)},
    "Beta": {"a": ("alpha", 1), "b": ("beta", 1)},
    "Dirichlet": {"a": ("alpha", 1)},
    "Normal": {
        **dict.fromkeys(("mu", "loc"), ("mean", 1)),
        **dict.fromkeys(("sigma", "scale"), ("sd", 1)),
        **dict.fromkeys(("var", "variance"), ("sd", 0.5)),
        **dict.fromkeys(("tau", "precision"), ("sd", -0.5)),
    },
    "MultivariateNormal": {"mu": ("mean", 1), "tau": ("precision", 1)},
}
# The classes of sympy.stats, with their parameters in order.
_SYMPY_DISTRIBUTIONS = {
    "GammaDistribution": ("Gamma", ("shape", "scale")),
    "GammaInverseDistribution": ("InverseGamma", ("shape", "scale")),
    "BetaDistribution": ("Beta", ("alpha", "beta")),
    "NormalDistribution": ("Normal", ("mean", "sd")),
    "ParetoDistribution": ("Pareto", ("scale", "shape")),
}


class FamilyParameters(dict[str, Any]):
    """Formulas by parameter name, for a family that the names alone may not identify."""

    distribution_type: type


@dataclass(frozen=True)
class Expression:
    """A formula for an array. `evaluate` takes a value for each of `names`."""

    text: str
    names: frozenset[str]
    evaluate: Callable[[Values], np.ndarray]


@dataclass(frozen=True)
class FormulaScope:
    """The shape of the claimed variable, and the names that cannot be indices over that shape."""

    shape: tuple[int, ...] = ()
    names: Collection[str] = ()


@dataclass(frozen=True)
class DistributionFormula:
    """A distribution whose `arguments` are formulas, under the keywords that the user wrote."""

    distribution_type: type
    arguments: Mapping[str, Expression]

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(argument.names for argument in self.arguments.values()))

    def get_conversion(self, argument_name: str) -> tuple[str, float]:
        """Return the parameter that an argument gives, and the exponent that converts it."""
        others = _OTHER_PARAMETERS.get(self.distribution_type.__name__, {})
        return others.get(argument_name, (argument_name, 1))

    def build_distribution(self, values: Values) -> Any:
        parameters = {}
        for argument_name, expression in self.arguments.items():
            name, exponent = self.get_conversion(argument_name)
            value = expression.evaluate(values)
            with np.errstate(all="ignore"):
                parameters[name] = value if exponent == 1 else np.float_power(value, exponent)
        if self.distribution_type is distributions.MultivariateNormal:
            parameters["mean"] = np.ravel(parameters["mean"])  # a matrix is read row by row
        try:
            return self.distribution_type(**parameters)
        except InputError as error:
            raise FormulaError(f"The formula gives an invalid distribution. {error}") from error


def is_expression(source: Any) -> bool:
    sympy = sys.modules.get("sympy")
    return isinstance(source, str) or (sympy is not None and isinstance(source, sympy.Basic))


def is_formula(source: Any) -> bool:
    """Return whether `source`, the claim for one key of a posterior, is a formula."""
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], str | type):
        return isinstance(source[1], Mapping) and is_formula(source[1])
    if isinstance(source, Mapping):
        return any(map(is_expression, source.values()))
    return is_expression(source)


def parse_expression(source: Any, scope: FormulaScope) -> Expression:
    if isinstance(source, str):
        source = parse_formula(source)
    if isinstance(source, FormulaNode):
        validate_node(source)
        names = frozenset(source.generate_names())
        return Expression(source.text, names, partial(evaluate_node, source))
    if is_expression(source):
        from conjucheck.symbolic.claims import convert_expression

        return Expression(*convert_expression(source, scope.shape, scope.names))
    return Expression(str(source), frozenset(), lambda _: source)


def parse_distribution_formula(source: Any, scope: FormulaScope) -> DistributionFormula:
    family_name, operands, keywords = _split_formula(source)
    return _bind_arguments(family_name, operands, keywords, scope)


def _split_formula(source: Any) -> tuple[str, Collection[Any], Mapping[str, Any]]:
    """Return the family's name, the positional arguments and the keyword arguments."""
    if isinstance(source, str):
        node = parse_formula(source)
        if node.kind is not NodeKind.CALL:
            raise InputError(
                f"A formula must be a distribution, such as 'Gamma(shape=a + n, rate=b)'; "
                f"got {source!r:.60}."
            )
        return node.label, node.operands, node.keywords
    if isinstance(source, tuple):
        family, keywords = source
        return family if isinstance(family, str) else family.__name__, (), keywords
    if isinstance(source, FamilyParameters):
        return source.distribution_type.__name__, (), source
    if isinstance(source, Mapping):
        return _infer_family(source), (), source
    distribution = getattr(getattr(source, "pspace", None), "distribution", source)
    if type(distribution).__name__ in _SYMPY_DISTRIBUTIONS:
        family_name, names = _SYMPY_DISTRIBUTIONS[type(distribution).__name__]
        return family_name, (), dict(zip(names, distribution.args, strict=True))
    return type(distribution).__name__, distribution.args, {}


@cache
def _get_signatures() -> dict[str, dict[str, bool]]:
    """Return, for each distribution class, whether each of its parameters is required."""
    base_types = (distributions.Distribution, distributions.Joint)
    return {
        name: {
            key: parameter.default is parameter.empty
            for key, parameter in inspect.signature(member).parameters.items()
            if not key.startswith("_")
        }
        for name in distributions.__all__
        if inspect.isclass(member := getattr(distributions, name))
        and issubclass(member, base_types)
        and not inspect.isabstract(member)
    }


def _infer_family(parameters: Collection[str]) -> str:
    if set(parameters) == {"mean", "cov", "precision"}:
        return "MultivariateNormal"
    matches = [
        name
        for name, signature in _get_signatures().items()
        if {key for key in signature if signature[key]} <= set(parameters) <= set(signature)
    ]
    matches = [
        name for name in matches if _get_signatures()[name].keys() == set(parameters)
    ] or matches
    if len(matches) != 1:
        families = ", ".join(matches) or "no family"
        raise InputError(
            f"The parameters {sorted(map(str, parameters))} match {families}. "
            "Give a pair of the family and its parameters, such as (cc.Gamma, parameters)."
        )
    return matches[0]


def _bind_arguments(
    family_name: str, operands: Collection[Any], keywords: Mapping[str, Any], scope: FormulaScope
) -> DistributionFormula:
    family_name = "MultivariateNormal" if family_name == "MvNormal" else family_name
    if (signature := _get_signatures().get(family_name)) is None:
        clause = format_unknown_variable(family_name, _get_signatures())
        raise InputError(
            f"The formula's family is {family_name!r:.40}, "
            + clause.replace("the variables", "the distributions", 1)
        )
    arguments = dict(zip(signature, operands, strict=False)) | dict(keywords)
    argument_count = len(operands) + len(keywords)
    if {"cov", "precision"} <= arguments.keys() and not isinstance(arguments["cov"], FormulaNode):
        arguments, argument_count = _remove_inverse(arguments), argument_count - 1
    formula = DistributionFormula(
        getattr(distributions, family_name),
        {name: parse_expression(value, scope) for name, value in arguments.items()},
    )
    names = {formula.get_conversion(name)[0] for name in arguments}
    required_names = {name for name, is_required in signature.items() if is_required}
    if len(names) != argument_count or not required_names <= names <= signature.keys():
        given = (
            ", ".join([*["a positional argument"] * len(operands), *map(str, keywords)]) or "none"
        )
        raise InputError(
            f"{family_name} takes the parameters {', '.join(signature)}; got {given:.200}."
        )
    return formula


def _remove_inverse(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop `cov` if it is written as the inverse of `precision`, as `derive` gives both."""
    from conjucheck.symbolic.claims import is_inverse_pair

    if not is_inverse_pair(arguments["cov"], arguments["precision"]):
        raise InputError("MultivariateNormal takes one of cov and precision; got both.")
    return {name: value for name, value in arguments.items() if name != "cov"}


def create_conditional_function(
    build_distribution: Callable[[Values], Any], dimension_counts: Mapping[str, int]
) -> Callable[..., Any]:
    """Return a function whose arguments are the parents, which have `dimension_counts` axes."""
    names = {
        name if name.isidentifier() else max(list_aliases(name), key=len): name
        for name in dimension_counts
    }

    def compute_conditional(*arguments: Any, **keywords: Any) -> Any:
        parents = dict(zip(names.values(), arguments, strict=False))
        parents |= {names.get(key, key): value for key, value in keywords.items()}
        # A formula sums over every axis of an array, so a batch of points would be misread.
        if {name: np.ndim(value) for name, value in parents.items()} != dimension_counts:
            raise InputError(f"The function takes one value of each of {', '.join(names)}.")
        return build_distribution(parents)

    # Only a positional parameter can be named after a keyword, such as lambda.
    is_positional = any(map(keyword.iskeyword, names))
    kind = (
        inspect.Parameter.POSITIONAL_ONLY
        if is_positional
        else inspect.Parameter.POSITIONAL_OR_KEYWORD
    )
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    compute_conditional.__signature__ = signature  # type: ignore[attr-defined]
    return compute_conditional
