"""The backends that run under Lava's runtime. Nothing outside this package imports Lava."""

import multiprocessing
import sys

# On import, Lava sets the start method to fork, which is an error once any method has been used.
if "lava.magma.runtime.runtime" not in sys.modules:
    multiprocessing.set_start_method(None, force=True)
    import lava.magma.runtime.runtime  # noqa: F401
