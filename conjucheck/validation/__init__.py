"""The validation methods: the density identity, the comparison of draws, and calibration."""
