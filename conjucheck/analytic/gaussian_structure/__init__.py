"""Structured Gaussian models: Gaussian processes, hierarchical models and state-space models."""

from conjucheck.analytic.gaussian_structure.hierarchical import HierarchicalNormal
from conjucheck.analytic.gaussian_structure.process import GaussianProcess, Kernel
from conjucheck.analytic.gaussian_structure.state_space import StateSpace

__all__ = ["GaussianProcess", "HierarchicalNormal", "Kernel", "StateSpace"]
