"""Closed forms paired with their PyMC models, example inputs and citations."""

from conjucheck.catalogue import (
    beta_prior,
    gamma_prior,
    gaussian_structure,
    normal_prior,
    regression,
    wishart_prior,
)
from conjucheck.catalogue.records import Family

FAMILIES: tuple[Family, ...] = (
    *regression.FAMILIES,
    *beta_prior.FAMILIES,
    *gamma_prior.FAMILIES,
    *normal_prior.FAMILIES,
    *wishart_prior.FAMILIES,
    *gaussian_structure.FAMILIES,
)
