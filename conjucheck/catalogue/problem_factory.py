"""Building a catalogue entry from the names of a closed form and of a PyMC model.

NumPy and SciPy are imported only when a problem is built, and PyMC only when its model is built.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any

from conjucheck.catalogue.records import Case, Family, FamilyKind, PredictiveProblem, Problem
from conjucheck.errors import InputError
from conjucheck.result import Formula

if TYPE_CHECKING:
    from conjucheck.analytic.closed_form import ClosedForm

ProblemInputs = Mapping[str, Any]


@dataclass(frozen=True)
class Pairing:
    """A problem factory that passes the same inputs to a closed form and to its PyMC model.

    An instance is called with keywords that are derived from the closed form: `y` and the other
    arguments of `update`; the known constants of the likelihood; either the hyperparameters as
    `prior_NAME` or `prior="reference"`; and the arguments of `predictive` as `new_NAME`.

    Parameters
    ----------
    closed_form : str
        The name of a class in `conjucheck.analytic`.
    model : str
        The function that builds the model, as "module.function" in `conjucheck.mcmc_models`.
    variables : str or tuple of str
        The model's name for each component of the posterior.
    predictive_defaults : mapping, optional
        Default arguments for the closed form's `predictive` method.
    get_history : callable, optional
        A function of the updated closed form. It returns the further arguments that the model of
        a future observation needs if that observation depends on the past ones.

    Examples
    --------
    >>> from conjucheck.catalogue.problem_factory import Pairing
    >>> from conjucheck.catalogue import FAMILIES
    >>> [pairing] = [family.problem for family in FAMILIES if family.name == "beta-bernoulli"]
    >>> isinstance(pairing, Pairing)
    True
    >>> problem = pairing(y=[1, 0, 1], prior_alpha=1, prior_beta=1)
    >>> float(problem.posterior["p"].mean)
    0.6
    """

    closed_form: str
    model: str
    variables: str | tuple[str, ...]
    predictive_defaults: ProblemInputs = field(default_factory=dict)
    get_history: Callable[[Any], ProblemInputs] | None = None

    @cached_property
    def _closed_form_class(self) -> type[ClosedForm]:
        return getattr(import_module("conjucheck.analytic"), self.closed_form)

    def _get_parameters(self, method_name: str) -> list[Parameter]:
        method = getattr(self._closed_form_class, method_name)
        return list(signature(method).parameters.values())[1:]

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the inputs that have one value for each observation, with `y` first."""
        return tuple(parameter.name for parameter in self._get_parameters("update"))

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The names of the likelihood's known constants."""
        return tuple(self._closed_form_class.get_constant_validators())

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names of the prior's parameters, each with the prefix `prior_`."""
        # A field with an integer default, such as `shift`, is an option that no prior uses.
        return tuple(
            f"prior_{prior_field.name}"
            for prior_field in fields(self._closed_form_class.prior_type)
            if not isinstance(prior_field.default, int)
        )

    @property
    def has_reference(self) -> bool:
        """Whether the closed form accepts `prior="reference"`."""
        return self._closed_form_class.has_reference

    @cached_property
    def __signature__(self) -> Signature:
        defaults = {
            parameter.name: parameter.default for parameter in self._get_parameters("update")
        }
        defaults |= dict.fromkeys(self.constant_names, Parameter.empty)
        if self.has_reference:
            defaults |= dict.fromkeys((*self.hyperparameters, "prior"))
        else:
            defaults |= dict.fromkeys(self.hyperparameters, Parameter.empty)
        for parameter in self._get_parameters("predictive"):
            default = self.predictive_defaults.get(parameter.name, parameter.default)
            defaults[f"new_{parameter.name}"] = default
        return Signature(
            [
                Parameter(name, Parameter.KEYWORD_ONLY, default=default)
                for name, default in defaults.items()
            ]
        )

    def build_closed_form(self, **inputs: Any) -> ClosedForm:
        """Return the closed form with the prior and the constants in `inputs`, and no data."""
        self._check_input_names(inputs)
        hyperparameters = _select_by_prefix(inputs, "prior_")
        if "prior" not in inputs:
            prior = self._closed_form_class.prior_type(**hyperparameters)
        elif hyperparameters or not isinstance(inputs["prior"], str):
            raise InputError(
                'To specify the prior, give either prior="reference" alone or the hyperparameters '
                f"{', '.join(self.hyperparameters)}; got prior={inputs['prior']!r:.60} and "
                f"{len(hyperparameters)} of the hyperparameters."
            )
        else:
            prior = inputs["prior"]
        return self._closed_form_class(prior=prior, **_select_by_name(inputs, self.constant_names))

    def __call__(self, **inputs: Any) -> Problem:
        inputs = {name: value for name, value in inputs.items() if value is not None}
        data = _select_by_name(inputs, self.columns)
        closed_form = self.build_closed_form(**inputs).update(**data)
        return Problem(
            build_model=partial(self._build_model, inputs, data),
            posterior={self.variables: closed_form.posterior},
            log_evidence=closed_form.log_evidence,
            prediction=self._build_prediction(closed_form, inputs),
            rebind_data=lambda y: self(**inputs | {"y": y}),
        )

    def _check_input_names(self, inputs: ProblemInputs) -> None:
        parameters = self.__signature__.parameters
        required_names = [
            name for name, parameter in parameters.items() if parameter.default is Parameter.empty
        ]
        if "prior" not in inputs:
            required_names += self.hyperparameters
        advice = f"its inputs are {', '.join(parameters)}"
        if unknown_names := [name for name in inputs if name not in parameters]:
            raise InputError(f"This family takes no {', '.join(unknown_names)}; {advice}.")
        if missing_names := [name for name in dict.fromkeys(required_names) if name not in inputs]:
            raise InputError(f"This family needs {', '.join(missing_names)}; {advice}.")

    def _build_prediction(
        self, closed_form: ClosedForm, inputs: ProblemInputs
    ) -> PredictiveProblem:
        from conjucheck.analytic.distributions import Univariate

        new_inputs = {**self.predictive_defaults, **_select_by_prefix(inputs, "new_")}
        predictive = closed_form.predictive(**new_inputs)
        if isinstance(predictive, Univariate) and not predictive.value_shape:
            predictive = predictive.take([0])  # The model's `y` is a vector.
        new_columns = _select_by_name(new_inputs, self.columns)
        history = self.get_history(closed_form) if self.get_history else {}

        def build_model() -> Any:
            placeholder = predictive.from_scores([0.0] * predictive.dimension)
            return self._build_model(inputs, {"y": placeholder, **new_columns, **history})

        def update_posterior(y: Any) -> dict[Any, Any]:
            return {self.variables: closed_form.update(y, **new_columns).posterior}

        return PredictiveProblem(build_model, {"y": predictive}, update_posterior)

    def _build_model(self, inputs: ProblemInputs, data: ProblemInputs) -> Any:
        import numpy as np

        def convert_to_arrays(values: ProblemInputs) -> dict[str, np.ndarray]:
            return {name: np.array(value, dtype=np.float64) for name, value in values.items()}

        module_name, function_name = self.model.split(".")
        build_model = getattr(import_module(f"conjucheck.mcmc_models.{module_name}"), function_name)
        arguments = {
            **data,
            "y": np.atleast_1d(data["y"]),
            **_select_by_name(inputs, self.constant_names),
        }
        prior = convert_to_arrays(_select_by_prefix(inputs, "prior_")) or None
        return build_model(prior=prior, **convert_to_arrays(arguments))


def _select_by_prefix(inputs: ProblemInputs, prefix: str) -> dict[str, Any]:
    """Return the inputs whose name starts with `prefix`, keyed by the remainder of the name."""
    return {
        name.removeprefix(prefix): value
        for name, value in inputs.items()
        if name.startswith(prefix)
    }


def _select_by_name(inputs: ProblemInputs, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: inputs[name] for name in names if name in inputs}


def entry(
    name: str,
    problem: Pairing,
    *,
    title: str,
    prior: tuple[str, str],
    likelihood: tuple[str, str],
    posterior: str,
    predictive: str,
    evidence: str,
    citation: str,
    where: str = "",
    kind: FamilyKind = FamilyKind.SCALAR,
    **cases: tuple[str, ProblemInputs],
) -> Family:
    r"""Return the catalogue entry of a family without predictors.

    Parameters
    ----------
    name : str
        The name of the family, which is also the prefix of its case names.
    problem : Pairing
        The closed form and the model.
    title : str
        The heading of the family in reports and in the manual.
    prior, likelihood : tuple of str
        The name of the distribution, and its formula in TeX.
    posterior, predictive, evidence : str
        The formulas of the closed form, in TeX.
    citation : str
        The publication that gives the formulas.
    where : str, optional
        The equations for the posterior's parameters, in TeX.
    kind : FamilyKind, default FamilyKind.SCALAR
        The type of one observation.
    **cases : tuple of (str, mapping)
        For each case, its summary without the final period, and the keyword arguments of
        `problem`. The keyword is the suffix of the case's name.

    Returns
    -------
    Family
        The record to add to `FAMILIES`.

    Examples
    --------
    >>> from conjucheck.catalogue.problem_factory import Pairing, entry
    >>> family = entry(
    ...     "inverse-gamma-laplace",
    ...     Pairing("LaplaceInverseGamma", "gamma_prior.build_laplace_model", "scale"),
    ...     title="Scale of Laplace data",
    ...     prior=("inverse gamma", r"\theta \sim \mathrm{InvGamma}(a, b)"),
    ...     likelihood=("Laplace", r"y_i \sim \mathrm{Laplace}(\mu, \theta)"),
    ...     posterior="...",
    ...     predictive="...",
    ...     evidence="...",
    ...     citation="...",
    ...     typical=("There is one value", dict(y=[2.9], mean=1, prior_shape=3, prior_scale=7)),
    ... )
    >>> family.cases[0].name
    'inverse-gamma-laplace-typical'
    """
    formulas = {
        "Prior": prior[1],
        "Likelihood": likelihood[1],
        "Posterior": posterior,
        "Update": where,
        "Predictive": predictive,
        "Evidence": evidence,
    }
    return Family(
        name=name,
        kind=kind,
        title=title,
        prior=prior[0],
        likelihood=likelihood[0],
        formulas=tuple(Formula(label, tex) for label, tex in formulas.items() if tex),
        citation=citation,
        problem=problem,
        cases=tuple(
            Case(f"{name}-{suffix}", f"{summary}.", partial(problem, **inputs))
            for suffix, (summary, inputs) in cases.items()
        ),
    )
