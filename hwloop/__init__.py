"""Hardware-in-the-loop experiments on SDR and visible-light benches.

`__init__.pyi` lists the public names. Each is imported on first use, so that `hwloop --help` loads no NumPy.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
