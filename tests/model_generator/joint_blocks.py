"""Blocks with dependent entries, labelled by the exact density ratio at random points."""

from functools import partial

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from scipy import special, stats

import conjucheck as cc
from model_generator import oracle
from model_generator.block import MutationKind, RejectedDrawError
from model_generator.random_values import (
    choose_item,
    draw_location,
    draw_log_uniform,
    draw_positive,
    draw_repeat_counts,
    draw_transposition,
    list_data_features,
    perturb_entry,
)

POINT_COUNT = 500


class JointBlock:
    """`prior` and a specification are dicts of one family's parameters.

    A subclass defines `draw_points`, `compute_log_density` and `compute_log_likelihood`.
    """

    def compute_log_joint(self, points):
        return self.compute_log_density(self.prior, points) + self.compute_log_likelihood(points)

    def measure_distance(self, specification):
        rng = np.random.default_rng(0)
        try:
            return oracle.measure_by_density_ratio(
                self.compute_log_joint,
                partial(self.compute_log_density, self.correct_specification),
                partial(self.compute_log_density, specification),
                self.draw_points(self.correct_specification, rng),
                self.draw_points(self.prior, rng),
            )
        except np.linalg.LinAlgError as error:
            raise RejectedDrawError(str(error)) from error

    def perturb_parameter(self, rng, units):
        """`units` maps each parameter's name to the `scale` argument of `perturb_entry`."""
        name = choose_item(rng, units)
        values, change = perturb_entry(rng, self.correct_specification[name], units[name])
        return self.correct_specification | {name: values}, name + change

    def permute_parameter(self, rng, name):
        values = self.correct_specification[name]
        permutation, description = draw_transposition(rng, len(values))
        return self.correct_specification | {name: values[permutation]}, f"{name}: {description}"


class DirichletBlock(JointBlock):
    """Points are log probabilities, because a concentration of 1e-3 underflows the draws."""

    def __init__(self, rng, name, is_extreme):
        self.name = name
        size = int(draw_log_uniform(rng, 2, 30))
        alpha = np.full(size, draw_positive(rng, is_extreme, choose_item(rng, [(), size])))
        self.prior = dict(alpha=alpha)
        self.is_multinomial = rng.random() < 0.5
        total = choose_item(rng, [0, 3, 20, 10**6 if self.is_multinomial else 2000])
        self.counts = rng.multinomial(total, rng.dirichlet(alpha + 0.1))
        self.correct_specification = dict(alpha=alpha + self.counts)
        self.uses_conjucheck = rng.random() < 0.4
        self.options = choose_item(rng, [{}, {}, dict(default_transform=None)])
        self.features = ["Dirichlet prior", *list_data_features(total, is_extreme)]
        self.features += ["no transform"] * bool(self.options)

    def draw_points(self, specification, rng):
        alpha = specification["alpha"]
        draws = stats.loggamma.rvs(alpha, size=(POINT_COUNT, len(alpha)), random_state=rng)
        return special.log_softmax(draws, axis=1)

    def compute_log_density(self, specification, points):
        """Return the density with respect to the log ratios of the probabilities."""
        alpha = specification["alpha"]
        return points @ alpha + special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()

    def compute_log_likelihood(self, points):
        return points @ self.counts

    def add_variables(self):
        variable = pm.Dirichlet(self.name, self.prior["alpha"], **self.options)
        if self.is_multinomial:
            pm.Multinomial(f"{self.name}_data", self.counts.sum(), variable, observed=self.counts)
        elif self.counts.any():
            labels = np.repeat(np.arange(len(self.counts)), self.counts)
            pm.Categorical(f"{self.name}_data", variable, observed=labels)

    def build_claim(self, specification):
        constructor = cc.Dirichlet if self.uses_conjucheck else stats.dirichlet
        return {self.name: constructor(alpha=specification["alpha"])}

    def list_mutation_kinds(self):
        return [MutationKind.PARAMETER, MutationKind.PERMUTED_ENTRIES]

    def draw_mutation(self, kind, rng):
        if kind is MutationKind.PARAMETER:
            return self.perturb_parameter(rng, dict(alpha=None))
        return self.permute_parameter(rng, "alpha")


class RegressionBlock(JointBlock):
    """Multivariate normal coefficients, with a known noise sd."""

    def __init__(self, rng, name, is_extreme):
        self.name = name
        size = int(draw_log_uniform(rng, 2, 37))
        scale = draw_positive(rng, is_extreme)
        self.parameterisation = choose_item(rng, ["cov", "chol", "tau", "sigma"])
        factor = rng.normal(size=(size, size)) * (self.parameterisation != "sigma")
        covariance = scale**2 * (factor @ factor.T / size + np.diag(rng.uniform(0.05, 1, size)))
        mean = draw_location(rng, is_extreme) + scale * rng.normal(size=size)
        self.prior = dict(mean=mean, cov=covariance)
        row_count = choose_item(rng, [0, 1, size, 2 * size + 3, 300])
        self.design = rng.normal(choose_item(rng, [0, 0, 5]), 1, (row_count, size))
        self.noise_sd = scale * draw_log_uniform(rng, 0.03, 10)
        coefficients = rng.multivariate_normal(mean, covariance)
        self.observations = rng.normal(self.design @ coefficients, self.noise_sd)
        precision = np.linalg.inv(covariance) + self.design.T @ self.design / self.noise_sd**2
        gradient = self.design.T @ (self.observations - self.design @ mean) / self.noise_sd**2
        covariance = np.linalg.inv(precision)
        self.correct_specification = dict(
            mean=mean + np.linalg.solve(precision, gradient), cov=(covariance + covariance.T) / 2
        )
        self.uses_conjucheck = rng.random() < 0.4
        self.matrix = None
        self.features = ["MvNormal prior", *list_data_features(row_count, is_extreme)]
        if rng.random() < 0.25:
            self.matrix = stats.ortho_group.rvs(size, random_state=rng) * rng.uniform(0.5, 2, size)
            self.features.append("linear Deterministic")

    def _build_scipy_distribution(self, specification):
        mean, covariance = specification["mean"], specification["cov"]
        if "df" in specification:
            df = specification["df"]
            return stats.multivariate_t(mean, covariance * (df - 2) / df, df)
        return stats.multivariate_normal(mean, covariance)

    def draw_points(self, specification, rng):
        return self._build_scipy_distribution(specification).rvs(POINT_COUNT, random_state=rng)

    def compute_log_density(self, specification, points):
        return self._build_scipy_distribution(specification).logpdf(points)

    def compute_log_likelihood(self, points):
        means = points @ self.design.T
        return stats.norm.logpdf(self.observations, means, self.noise_sd).sum(axis=1)

    def add_variables(self):
        mean, covariance = self.prior["mean"], self.prior["cov"]
        if self.parameterisation == "sigma":
            variable = pm.Normal(self.name, mean, np.sqrt(np.diag(covariance)))
        else:
            convert = dict(cov=np.asarray, chol=np.linalg.cholesky, tau=np.linalg.inv)
            matrix = convert[self.parameterisation](covariance)
            variable = pm.MvNormal(self.name, mean, **{self.parameterisation: matrix})
        if self.matrix is not None:
            pm.Deterministic(f"{self.name}_image", pm.math.dot(self.matrix, variable))
        means = pm.math.dot(self.design, variable)
        pm.Normal(f"{self.name}_data", means, self.noise_sd, observed=self.observations)

    def build_claim(self, specification):
        name = self.name
        if self.matrix is not None:
            name = f"{name}_image"
            covariance = self.matrix @ specification["cov"] @ self.matrix.T
            specification = specification | dict(
                mean=self.matrix @ specification["mean"], cov=(covariance + covariance.T) / 2
            )
        if self.uses_conjucheck and "df" not in specification:
            return {name: cc.MultivariateNormal(**specification)}
        return {name: self._build_scipy_distribution(specification)}

    def list_mutation_kinds(self):
        return [
            MutationKind.PARAMETER,
            MutationKind.IGNORED_DEPENDENCE,
            MutationKind.PERMUTED_ENTRIES,
            MutationKind.WRONG_FAMILY,
        ]

    def draw_mutation(self, kind, rng):
        correct = self.correct_specification
        sds = np.sqrt(np.diag(correct["cov"]))
        match kind:
            case MutationKind.IGNORED_DEPENDENCE:
                return correct | dict(cov=np.diag(sds**2)), "diagonal covariance"
            case MutationKind.PERMUTED_ENTRIES:
                return self.permute_parameter(rng, "mean")
            case MutationKind.WRONG_FAMILY:
                df = draw_log_uniform(rng, 3, 1e4)
                return correct | dict(df=df), f"multivariate t with df {df:.3g}"
        if rng.random() < 0.5:
            return self.perturb_parameter(rng, dict(mean=sds))
        covariance, change = perturb_entry(rng, correct["cov"])
        covariance = (covariance + covariance.T) / 2
        if np.linalg.eigvalsh(covariance)[0] <= 0:
            raise RejectedDrawError("The mutated covariance is not positive definite.")
        return correct | dict(cov=covariance), f"cov{change}, symmetrised"


class NormalInverseGammaBlock(JointBlock):
    """One or several group means with a shared variance. Points are (variances, means)."""

    def __init__(self, rng, name, is_extreme):
        self.name = name
        self.shape = choose_item(rng, [(), (int(rng.integers(2, 13)),)])
        size = self.shape or (1,)
        mean, kappa = draw_location(rng, is_extreme, size), draw_positive(rng, is_extreme, size)
        shape, scale = draw_positive(rng, is_extreme, 2)
        self.prior = dict(mean=mean, kappa=kappa, shape=shape, scale=scale)
        distinct_count = rng.integers(6)
        noise = rng.normal(size=size) / np.sqrt(kappa) + rng.normal(size=(distinct_count, *size))
        self.observations = mean + np.sqrt(scale / shape) * noise
        self.repeat_counts = draw_repeat_counts(rng, distinct_count, rng.random() < 0.2)
        count = self.repeat_counts.sum()
        sample_mean = self.repeat_counts @ self.observations / max(count, 1)
        squares = self.repeat_counts @ (self.observations - sample_mean) ** 2
        discrepancy = kappa * count / (kappa + count) * (sample_mean - mean) ** 2
        self.correct_specification = dict(
            mean=(kappa * mean + count * sample_mean) / (kappa + count),
            kappa=kappa + count,
            shape=shape + count * len(mean) / 2,
            scale=scale + (squares + discrepancy).sum() / 2,
        )
        self.free_variable = choose_item(rng, ["variance", "precision"])
        self.claimed_variable = choose_item(rng, [self.free_variable, "variance", "sd"])
        self.uses_joint_claim = self.claimed_variable == "variance" and rng.random() < 0.3
        self.features = ["normal-inverse-gamma prior", *list_data_features(count, is_extreme)]
        if self.claimed_variable != self.free_variable:
            self.features.append(f"{self.claimed_variable} Deterministic")

    def draw_points(self, specification, rng):
        log_gammas = stats.loggamma.rvs(specification["shape"], size=POINT_COUNT, random_state=rng)
        # The ratio is exact at any point, so draws beyond the range of float64 can be clipped.
        variances = specification["scale"] * np.exp(-np.maximum(log_gammas, -200))
        sds = np.sqrt(variances[:, None] / specification["kappa"])
        return variances, rng.normal(specification["mean"], sds)

    def _build_mean_marginal(self, specification):
        shape = specification["shape"]
        scale = np.sqrt(specification["scale"] / shape / specification["kappa"])
        return stats.t(2 * shape, *(x.reshape(self.shape) for x in (specification["mean"], scale)))

    def compute_log_density(self, specification, points):
        variances, means = points
        if "is_independent" in specification:
            terms = self._build_mean_marginal(specification).logpdf(means)
        else:
            sds = np.sqrt(variances[:, None] / specification["kappa"])
            terms = stats.norm.logpdf(means, specification["mean"], sds)
        shape, scale = specification["shape"], specification["scale"]
        return stats.invgamma.logpdf(variances, shape, scale=scale) + terms.sum(axis=1)

    def compute_log_likelihood(self, points):
        variances, means = points
        terms = stats.norm.logpdf(self.observations[:, None], means, np.sqrt(variances)[:, None])
        return self.repeat_counts @ terms.sum(axis=2)

    def add_variables(self):
        name, shape, scale = self.name, self.prior["shape"], self.prior["scale"]
        if self.free_variable == "variance":
            variance = pm.InverseGamma(f"{name}_variance", shape, scale)
        else:
            precision = pm.Gamma(f"{name}_precision", shape, scale)
            variance = pm.Deterministic(f"{name}_variance", 1 / precision)
        sd = pm.Deterministic(f"{name}_sd", pm.math.sqrt(variance))
        prior_mean, kappa = (self.prior[key].reshape(self.shape) for key in ("mean", "kappa"))
        mean = pm.Normal(name, prior_mean, sd / np.sqrt(kappa))
        data = np.repeat(self.observations, self.repeat_counts, axis=0)
        pm.Normal(f"{name}_data", mean, sd, observed=data.reshape(len(data), *self.shape))

    def build_claim(self, specification):
        mean, kappa = (specification[key].reshape(self.shape) for key in ("mean", "kappa"))
        shape, scale = specification["shape"], specification["scale"]
        parent = f"{self.name}_{self.claimed_variable}"
        marginal, power = {
            "variance": (stats.invgamma(shape, scale=scale), 0.5),
            "precision": (stats.gamma(shape, scale=1 / scale), -0.5),
            "sd": (stats.gengamma(shape, -2, scale=np.sqrt(scale)), 1),
        }[self.claimed_variable]
        if "is_independent" in specification:
            return {parent: marginal, self.name: self._build_mean_marginal(specification)}
        if self.uses_joint_claim:
            covariance = np.diag(1 / kappa) if self.shape else 1 / kappa
            joint = cc.NormalInverseGamma(mean=mean, cov=covariance, shape=shape, scale=scale)
            return {(self.name, parent): joint}
        conditional = rename_parameter(
            lambda value: stats.norm(mean, value**power / np.sqrt(kappa)), parent
        )
        return {parent: marginal, self.name: conditional}

    def list_mutation_kinds(self):
        kinds = [MutationKind.PARAMETER, MutationKind.IGNORED_DEPENDENCE]
        return kinds + [MutationKind.PERMUTED_ENTRIES] * bool(self.shape)

    def draw_mutation(self, kind, rng):
        correct = self.correct_specification
        if kind is MutationKind.IGNORED_DEPENDENCE:
            return correct | dict(is_independent=True), "product of the marginals"
        if kind is MutationKind.PERMUTED_ENTRIES:
            return self.permute_parameter(rng, choose_item(rng, ["mean", "kappa"]))
        sds = np.sqrt(correct["scale"] / correct["shape"] / correct["kappa"])
        return self.perturb_parameter(rng, dict(mean=sds, kappa=None, shape=None, scale=None))


class OrderedBlock(JointBlock):
    """Normal means under the ordered transform. The claim is an unnormalised log density."""

    def __init__(self, rng, name, is_extreme):
        self.name = name
        size = rng.integers(2, 5)
        sd = np.full(size, draw_positive(rng, is_extreme))
        mean = draw_location(rng, is_extreme) + sd * np.sort(rng.normal(size=size))
        self.prior = dict(mean=mean, sd=sd)
        self.noise_sd = sd * draw_log_uniform(rng, 0.3, 3)
        self.observations = rng.normal(mean, self.noise_sd, (rng.integers(4), size))
        count = len(self.observations)
        precision = sd**-2 + count / self.noise_sd**2
        shift = (self.observations - mean).sum(axis=0) / self.noise_sd**2 / precision
        self.correct_specification = dict(mean=mean + shift, sd=precision**-0.5)
        draws = self._draw_unordered_points(self.correct_specification, rng)
        self.ordered_mass = np.mean(_is_sorted(draws))
        if self.ordered_mass < 0.05:
            raise RejectedDrawError(f"The ordered region has a mass of {self.ordered_mass}.")
        self.features = ["ordered transform", *list_data_features(count, is_extreme)]

    def _draw_unordered_points(self, specification, rng):
        mean = specification["mean"]
        return rng.normal(mean, specification["sd"], (10 * POINT_COUNT, len(mean)))

    def draw_points(self, specification, rng):
        draws = self._draw_unordered_points(specification, rng)
        return draws[_is_sorted(draws)]

    def compute_log_density(self, specification, points):
        terms = stats.norm.logpdf(points, specification["mean"], specification["sd"])
        if "is_unordered" in specification:
            return terms.sum(axis=-1)
        return np.where(_is_sorted(points), terms.sum(axis=-1) - np.log(self.ordered_mass), -np.inf)

    def compute_log_likelihood(self, points):
        return stats.norm.logpdf(self.observations[:, None], points, self.noise_sd).sum(axis=(0, 2))

    def add_variables(self):
        mean, sd = self.prior["mean"], self.prior["sd"]
        variable = pm.Normal(self.name, mean, sd, transform=transforms.ordered)
        pm.Normal(f"{self.name}_data", variable, self.noise_sd, observed=self.observations)

    def build_claim(self, specification):
        if "is_unordered" in specification:
            return {self.name: stats.norm(specification["mean"], specification["sd"])}
        return rename_parameter(
            lambda value: self.compute_log_density(specification, value)[()], self.name
        )

    def list_mutation_kinds(self):
        return [MutationKind.PARAMETER, MutationKind.IGNORED_TRUNCATION]

    def draw_mutation(self, kind, rng):
        correct = self.correct_specification
        if kind is MutationKind.IGNORED_TRUNCATION:
            return correct | dict(is_unordered=True), "no ordering constraint"
        return self.perturb_parameter(rng, dict(mean=correct["sd"], sd=None))


def _is_sorted(points):
    return np.all(np.diff(points, axis=-1) >= 0, axis=-1)


def rename_parameter(function, name):
    """Return `function` with its one parameter called `name`: `cc.check` binds by name."""
    return eval(f"lambda {name}: function({name})", {"function": function})
