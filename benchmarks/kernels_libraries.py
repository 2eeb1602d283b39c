"""`check_kernel` on one transition of each sampler of other libraries, with adaptation off.

python -m benchmarks.kernels_libraries [LIBRARY ...]
"""

import sys
from importlib import metadata

import numpy as np

import conjucheck as cc
from benchmarks.measurement import print_header, print_row

Y = np.array([1.2, 0.4, 2.3, 1.9, 0.8, 1.1])
STEP_SIZE, LEAPFROG_COUNT, WALKER_COUNT = 0.25, 4, 4


def compute_log_density(x, xp=np):
    """mu ~ N(0, 2), tau ~ Gamma(2, 1) and y ~ N(mu, 1 / tau), in x = (mu, log tau)."""
    mu, log_tau = x[..., 0], x[..., 1]
    squares = xp.sum((Y - mu[..., None]) ** 2, axis=-1)
    return (2 + len(Y) / 2) * log_tau - xp.exp(log_tau) * (1 + squares / 2) - mu**2 / 8


def compute_gradient(x):
    tau, residuals = np.exp(x[1]), Y - x[0]
    rate = 1 + residuals @ residuals / 2
    return np.array([tau * residuals.sum() - x[0] / 4, 2 + len(Y) / 2 - tau * rate])


def create_model(shape=(2,)):
    return cc.FunctionModel(lambda x: compute_log_density(x).sum(), {"x": np.zeros(shape)})


def draw_seed(rng):
    return int(rng.integers(2**31))


def generate_pymc_kernels():
    import pymc as pm

    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 2), tau=pm.Gamma("tau", 2, 1), observed=Y)
        methods = [
            pm.NUTS(step_scale=STEP_SIZE, adapt_step_size=False, rng=1),
            pm.HamiltonianMC(step_scale=STEP_SIZE, path_length=1.0, adapt_step_size=False, rng=1),
            pm.Metropolis(blocked=True, scaling=0.6, rng=1),
            pm.Slice(blocked=True, rng=1),
        ]
    for method in methods:
        method.stop_tuning()

        def step(state, rng, method=method):
            point = {"mu": np.array(state["x"][0]), "tau_log__": np.array(state["x"][1])}
            point, _ = method.step(point)
            return {"x": [point["mu"], point["tau_log__"]]}

        yield type(method).__name__, create_model(), step


def wrap_jax_transition(transition):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(lambda x, seed: transition(x, jax.random.key(seed)))
    return lambda state, rng: {"x": np.asarray(compiled(state["x"], draw_seed(rng)))}


def generate_numpyro_kernels():
    import jax.numpy as jnp
    from numpyro import infer

    options = {
        "potential_fn": lambda x: -compute_log_density(x, jnp),
        "adapt_step_size": False,
        "adapt_mass_matrix": False,
    }
    for kernel in [
        infer.NUTS(step_size=STEP_SIZE, **options),
        infer.HMC(step_size=STEP_SIZE, trajectory_length=1.0, **options),
        infer.BarkerMH(step_size=0.6, **options),
    ]:

        def run_transition(x, key, kernel=kernel):
            return kernel.sample(kernel.init(key, 0, x, (), {}), (), {}).z

        yield type(kernel).__name__, create_model(), wrap_jax_transition(run_transition)


def generate_blackjax_kernels():
    import blackjax
    import jax.numpy as jnp

    def compute_value(x):
        return compute_log_density(x, jnp)

    mass = np.ones(2)
    for name, kernel in {
        "nuts": blackjax.nuts(compute_value, STEP_SIZE, mass),
        "hmc": blackjax.hmc(compute_value, STEP_SIZE, mass, LEAPFROG_COUNT),
        "mala": blackjax.mala(compute_value, 0.1),
    }.items():

        def run_transition(x, key, kernel=kernel):
            return kernel.step(key, kernel.init(x))[0].position

        yield name, create_model(), wrap_jax_transition(run_transition)


def generate_emcee_kernels():
    import emcee

    for move in (emcee.moves.StretchMove(), emcee.moves.DEMove()):
        sampler = emcee.EnsembleSampler(
            WALKER_COUNT, 2, compute_log_density, moves=move, vectorize=True
        )

        def step(state, rng, sampler=sampler):
            options = {"store": False, "skip_initial_state_check": True}
            random_state = np.random.RandomState(draw_seed(rng)).get_state()
            start = emcee.State(state["x"], random_state=random_state)
            return {"x": sampler.run_mcmc(start, 1, **options).coords}

        yield type(move).__name__, create_model((WALKER_COUNT, 2)), step


def generate_mici_kernels():
    import mici

    system = mici.systems.EuclideanMetricSystem(
        lambda x: -compute_log_density(x), grad_neg_log_dens=lambda x: -compute_gradient(x)
    )
    integrator = mici.integrators.LeapfrogIntegrator(system, STEP_SIZE)
    for transition in [
        mici.transitions.MetropolisStaticIntegrationTransition(system, integrator, LEAPFROG_COUNT),
        mici.transitions.MultinomialDynamicIntegrationTransition(system, integrator),
    ]:

        def step(state, rng, transition=transition):
            chain_state = mici.states.ChainState(pos=state["x"], mom=None, dir=1)
            chain_state.mom = system.sample_momentum(chain_state, rng)
            return {"x": transition.sample(chain_state, rng)[0].pos}

        yield type(transition).__name__.removesuffix("IntegrationTransition"), create_model(), step


LIBRARIES = {
    "pymc": generate_pymc_kernels,
    "numpyro": generate_numpyro_kernels,
    "blackjax": generate_blackjax_kernels,
    "emcee": generate_emcee_kernels,
    "mici": generate_mici_kernels,
}


def main():
    print_header("Library", "Sampler", "Verdict", "Method", "Mean (sd)", "Sd (%)")
    for library in sys.argv[1:] or LIBRARIES:
        for name, model, step in LIBRARIES[library]():
            result = cc.check_kernel(model, step, seed=1)
            sizes = vars(result.resolution).values() if result.resolution else ()
            label = f"{library} {metadata.version(library)}"
            print_row(label, name, result.verdict, result.method, *(f"{x:.2g}" for x in sizes))
            if result.verdict != "pass":
                print(result.message, file=sys.stderr)


if __name__ == "__main__":
    main()
