"""Lessons on MCMC and conjugacy. Each page and notebook is built from one Markdown source."""
