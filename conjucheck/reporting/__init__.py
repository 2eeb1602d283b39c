"""Render a `Result` as terminal text, HTML, Markdown, JSON and figures."""

import lazy_loader

# Names are imported on first access, so that printing a result does not import Matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
