"""Check closed-form conjugate posteriors against NUTS in PyMC, and learn which one is wrong."""

import lazy_loader

# `__init__.pyi` declares the public names. They are imported on first access, so that `--help`,
# `list` and the pytest plugin do not import PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
