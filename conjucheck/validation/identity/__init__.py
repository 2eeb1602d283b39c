"""The density identity: a claimed log density against a model's, without sampling."""
