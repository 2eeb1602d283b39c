"""The checks of sampler code: exact ones by replaying its random draws, and statistical ones."""
