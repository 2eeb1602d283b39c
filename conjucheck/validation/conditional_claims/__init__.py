"""The forms in which `check_conditionals` takes a conditional, and the test of each."""
