"""Results of real checks on small models that need no compilation."""

import numpy as np
from scipy import stats

import conjucheck as cc

# x ~ N(0, 1) and y | x ~ N(x, 1).
COV = np.array([[1.0, 1.0], [1.0, 2.0]])


def build_pair_model():
    return cc.FunctionModel(
        lambda x, y: -(x**2) / 2 - (y - x) ** 2 / 2, initial_point={"x": 0.0, "y": 0.0}
    )


def build_vector_model():
    return cc.FunctionModel(
        lambda w: -(w[0] ** 2) / 2 - (w[1] - w[0]) ** 2 / 2, initial_point={"w": np.zeros(2)}
    )


def check_uncorrelated_claim(**options):
    claim = {"w": stats.multivariate_normal([0, 0], np.diag(np.diag(COV)))}
    return cc.check(build_vector_model(), claim, seed=1, **options)


def check_draws(draws):
    claim = {"w": stats.multivariate_normal([0, 0], COV)}
    return cc.check(build_vector_model(), claim, draws_from={"w": draws}, seed=1)


def check_narrow_draws():
    return check_draws(np.random.default_rng(1).multivariate_normal([0, 0], COV / 2, (4, 500)))


def check_unmixed_draws():
    rng = np.random.default_rng(1)
    states = rng.multivariate_normal([0, 0], COV, (4, 10)).repeat(50, axis=1)
    return check_draws(states + rng.normal(0, 1e-3, states.shape))


def check_incorrect_kernel():
    def run_step(state, rng):
        x = rng.normal(state["y"] / 2, 0.5)  # the variance, where NumPy expects the sd
        return {"x": x, "y": rng.normal(x, 1)}

    return cc.check_kernel(build_pair_model(), run_step, seed=1)


def check_incorrect_variational_update():
    updates = {
        "x": lambda y: cc.Normal(mean=y.mean / 2, sd=0.5),
        "y": lambda x: cc.Normal(mean=x.mean, sd=1),
    }
    initial = {"y": cc.Normal(mean=3, sd=1)}
    return cc.check_variational(build_pair_model(), updates, initial=initial, seed=1)


def calibrate_narrow_sampler():
    def simulate(rng):
        x = rng.normal()
        return {"x": x, "y": rng.normal(x)}

    model = cc.FunctionModel(
        lambda x, y: -(x**2) / 2 - (y - x) ** 2 / 2,
        initial_point={"x": 0.0},
        observed={"y": 0.0},
        simulate=simulate,
    )
    return cc.sbc(model, lambda y: {"x": stats.norm(y / 2, 0.3)}, replicates=200, seed=1)
