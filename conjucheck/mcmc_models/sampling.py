"""A single sampler run on a PyMC model, for the lessons."""

from typing import TYPE_CHECKING

from conjucheck.draws import Draws
from conjucheck.samplers.protocol import SamplerConfig
from conjucheck.samplers.registry import DEFAULT_SAMPLER, prepare_sampler

if TYPE_CHECKING:
    import pymc as pm


def sample(
    model: pm.Model,
    sampler: str = DEFAULT_SAMPLER,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    tune: int = 1000,
    low_rank: bool = False,
) -> Draws:
    """Run a sampler once and return its draws, without computing a verdict.

    Parameters
    ----------
    model : pymc.Model
        The model to sample.
    sampler : str, optional
        The name of the sampler. The default is the same as for `check`.
    seed : int
        The random seed.
    chains : int, default 4
        The number of chains.
    draws : int, default 1000
        The number of draws per chain, after tuning.
    tune : int, default 1000
        The number of tuning iterations per chain.
    low_rank : bool, default False
        Whether to adapt a low-rank mass matrix, if the sampler supports it.

    Returns
    -------
    Draws
        The draws of the free variables and the Deterministics.

    Examples
    --------
    >>> import pymc as pm
    >>> from conjucheck.mcmc_models.sampling import sample
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu")
    >>> draws = sample(model, seed=1, chains=2, draws=100, tune=100)
    >>> draws.values["mu"].shape
    (2, 100)
    """
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    settings = SamplerConfig(seed, chains, draws, tune, low_rank=low_rank)
    return prepare_sampler(model, sampler, names).run_chains(settings)
