"""The methods that recover a family's parameters from an unnormalised log density."""
