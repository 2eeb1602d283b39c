"""Simulation-based calibration (Talts et al. 2018, arXiv:1804.06788)."""
