"""Errors that are planted in the example samplers, by replacing text in their source."""

import ast
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SAMPLER_DIRECTORY = Path(__file__).parents[1] / "examples" / "samplers"
SAMPLER_NAMES = sorted(path.stem for path in SAMPLER_DIRECTORY.glob("*.py"))


@cache
def load_sampler(name):
    return runpy.run_path(str(SAMPLER_DIRECTORY / f"{name}.py"))


@dataclass(frozen=True)
class PlantedError:
    """Replaces `original` in the step. `draw` is text on the line that must be reported."""

    sampler: str
    variable: str
    draw: str
    original: str
    replacement: str

    @property
    def path(self):
        return SAMPLER_DIRECTORY / f"{self.sampler}.py"

    @property
    def location(self):
        lines = self.path.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if self.draw in line)
        return f"{self.path}:{number}"

    def create_step(self):
        source = self.path.read_text()
        assert source.count(self.original) == 1, self.original
        module = ast.parse(source.replace(self.original, self.replacement))
        module.body = [node for node in module.body if isinstance(node, ast.FunctionDef)]
        namespace = dict(load_sampler(self.sampler))
        exec(compile(module, self.path, "exec"), namespace)
        return namespace["step"]


_DRAWS = {
    "bayesian_lasso": {
        "beta": "rng.standard_normal(p)",
        "sigma2": "rng.gamma(",
        "tau2": "rng.wald(",
    },
    "collapsed_mixture": {
        "z": "rng.choice(c",
        "means": "= rng.normal(",
        "weights": "rng.dirichlet",
    },
    "factor_model": {
        "scores": "rng.multivariate_normal",
        "loadings": "rng.standard_normal",
        "psi": "rng.gamma",
    },
    "forward_backward": {"x": "x[t] = rng", "x ": "x[-1] = rng", "q": "q = 1 /", "r": "r = 1 /"},
    "horseshoe": {
        "beta": "rng.multivariate_normal",
        "lambda2": "rng.exponential",
        "tau2": "rng.gamma((p",
        "nu": "rng.gamma(1.0, size",
        "xi": "rng.gamma(1.0)",
    },
    "metropolis_within_gibbs": {
        "rates": "rates = rng",
        "beta": "beta = rng",
        "alpha": "rng.standard_normal",
    },
    "probit": {"z": "truncnorm.rvs", "beta": "multivariate_normal.rvs"},
    "spike_and_slab": {"beta": "beta[j] = rng", "gamma": "rng.random()", "weight": "rng.beta"},
}
# The sampler, the variable, the original text and its replacement.
_MISTAKES = {
    "transposed-factor": ("bayesian_lasso", "beta", "solve(L.T,", "solve(L,"),
    "prior-terms-omitted": ("bayesian_lasso", "sigma2", "(n + p) / 2", "n / 2"),
    "stale-coefficients": ("bayesian_lasso", "tau2", "np.abs(beta)", 'np.abs(state["beta"])'),
    "reciprocal-omitted": ("bayesian_lasso", "tau2", "tau2 = 1 / rng", "tau2 = rng"),
    "own-count-retained": (
        "collapsed_mixture",
        "z",
        "masses *= counts + concentration",
        "masses *= counts + concentration + (np.arange(component_count) == z[i])",
    ),
    "normaliser-omitted": ("collapsed_mixture", "z", " / np.sqrt(spread)", ""),
    "variance-as-sd": ("collapsed_mixture", "means", "np.sqrt(variances))", "variances)"),
    "prior-omitted": ("collapsed_mixture", "weights", "(concentration + counts)", "(1 + counts)"),
    "upper-factor": ("factor_model", "loadings", "cholesky(cov) @", "cholesky(cov).T @"),
    "precision-omitted": ("factor_model", "scores", "(psi * Y[i])", "Y[i]"),
    "wrong-count": ("factor_model", "psi", "3 + n / 2", "3 + p / 2"),
    "filtered-variance": ("forward_backward", "x", "sqrt(gain * q)", "sqrt(variances[t])"),
    "wrong-last-variance": ("forward_backward", "x ", "sqrt(variances[-1])", "sqrt(variance)"),
    "off-by-one": ("forward_backward", "q", "(length - 1) / 2", "length / 2"),
    "rate-as-scale": ("horseshoe", "lambda2", "exponential(1 / (", "exponential(("),
    "half-omitted": ("horseshoe", "tau2", "(p + 1) / 2", "p / 2"),
    "prior-shape": ("horseshoe", "xi", "rng.gamma(1.0)", "rng.gamma(0.5)"),
    "jacobian-omitted": ("metropolis_within_gibbs", "alpha", "math.log(proposal / alpha)", "0"),
    "stale-in-ratio": (
        "metropolis_within_gibbs",
        "alpha",
        "-= compute_log_conditional(alpha, beta,",
        '-= compute_log_conditional(alpha, state["beta"],',
    ),
    "stale-rates": (
        "metropolis_within_gibbs",
        "beta",
        "1 + rates.sum()",
        '1 + state["rates"].sum()',
    ),
    "unstandardised-bounds": ("probit", "z", "lower - mean, upper - mean", "lower, upper"),
    "stale-latents": ("probit", "beta", "X.T @ z", 'X.T @ state["z"]'),
    "scale-ratio-omitted": ("spike_and_slab", "gamma", " + np.log(spike_sd / slab_sd)", ""),
    "failures-miscounted": ("spike_and_slab", "weight", "2 + p - gamma.sum()", "2 + p"),
    "precision-as-variance": ("spike_and_slab", "beta", "precision**-0.5", "1 / precision"),
}
# Every parameter of every draw: the sampler, the variable, and text in which `~` marks a factor.
_PARAMETERS = [
    ("bayesian_lasso", "beta", "beta = mean~"),
    ("bayesian_lasso", "beta", "+ np.sqrt(sigma2)~"),
    ("bayesian_lasso", "sigma2", "(2 + (n + p) / 2~"),
    ("bayesian_lasso", "sigma2", "1 / rate~"),
    ("bayesian_lasso", "tau2", "np.abs(beta)~"),
    ("bayesian_lasso", "tau2", ", penalty**2~)"),
    ("collapsed_mixture", "z", "spread = 1 + variances~"),
    ("collapsed_mixture", "z", "*= counts + concentration~"),
    ("collapsed_mixture", "means", "normal(variances * sums~"),
    ("collapsed_mixture", "means", "np.sqrt(variances)~"),
    ("collapsed_mixture", "weights", "(concentration + counts~"),
    ("factor_model", "scores", "(psi * Y[i])~"),
    ("factor_model", "scores", ", cov~)"),
    ("factor_model", "loadings", "= mean~ +"),
    ("factor_model", "loadings", "rng.standard_normal(k)~"),
    ("factor_model", "psi", "3 + n / 2~"),
    ("factor_model", "psi", "(1 + squares / 2)~"),
    ("forward_backward", "x ", "normal(means[-1]~"),
    ("forward_backward", "x ", "sqrt(variances[-1])~"),
    ("forward_backward", "x", "normal(means[t]~"),
    ("forward_backward", "x", "sqrt(gain * q)~"),
    ("forward_backward", "q", "(length - 1) / 2~"),
    ("forward_backward", "q", "diff(x) ** 2) / 2)~"),
    ("forward_backward", "r", "3 + length / 2~"),
    ("forward_backward", "r", "(y - x) ** 2) / 2)~"),
    ("horseshoe", "beta", "X.T @ y~"),
    ("horseshoe", "beta", ", cov~,"),
    ("horseshoe", "lambda2", "exponential(1~"),
    ("horseshoe", "tau2", "= scale~ /"),
    ("horseshoe", "tau2", "(p + 1) / 2~"),
    ("horseshoe", "nu", '(1 + 1 / state["lambda2"])~'),
    ("horseshoe", "nu", "gamma(1.0~, size"),
    ("horseshoe", "xi", '(1 + 1 / state["tau2"])~'),
    ("horseshoe", "xi", "gamma(1.0~)"),
    ("metropolis_within_gibbs", "rates", "alpha + counts~"),
    ("metropolis_within_gibbs", "rates", "+ exposures)~"),
    ("metropolis_within_gibbs", "beta", "2 + n * alpha~"),
    ("metropolis_within_gibbs", "beta", "(1 + rates.sum())~"),
    ("metropolis_within_gibbs", "alpha", "< log_ratio~"),
    ("metropolis_within_gibbs", "alpha", "log(proposal / alpha~)"),
    ("probit", "z", 'X @ state["beta"]~'),
    ("probit", "z", "scale=1.0~"),
    ("probit", "beta", "X.T @ z~"),
    ("probit", "beta", ", cov~,"),
    ("spike_and_slab", "beta", "residual / precision~"),
    ("spike_and_slab", "beta", "precision**-0.5~"),
    ("spike_and_slab", "gamma", "expit(log_odds)~"),
    ("spike_and_slab", "weight", "2 + gamma.sum()~"),
    ("spike_and_slab", "weight", "2 + p~"),
]


def _create_error(sampler, variable, original, replacement):
    """A trailing space in `variable` selects its second draw."""
    return PlantedError(sampler, variable.strip(), _DRAWS[sampler][variable], original, replacement)


MISTAKES = {name: _create_error(*fields) for name, fields in _MISTAKES.items()}


def list_parameter_errors(size):
    """Return an error of the relative `size` in each parameter."""
    return [
        _create_error(sampler, variable, text.replace("~", ""), text.replace("~", f" * {1 + size}"))
        for sampler, variable, text in _PARAMETERS
    ]
