"""Few-shot learning for any way, any shot and any share of labels.

`__init__.pyi` lists the public API. Each name is imported on first use, so that a command starts
without the libraries that it does not need.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
