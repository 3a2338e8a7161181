"""Quantize an EAS-SNN detector, run it in Lava or on Loihi 2, and estimate its energy."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eas_neuro.analysis.comparison import compare
    from eas_neuro.analysis.inspection import inspect
    from eas_neuro.bundle import Bundle, read_bundle
    from eas_neuro.errors import UserError
    from eas_neuro.optimization import optimize
    from eas_neuro.runtime.checks import fit, verify
    from eas_neuro.runtime.detector import Detector
    from eas_neuro.runtime.exporting import export
    from eas_neuro.runtime.session import Session

# Recent releases of ONNX Runtime report their use to Microsoft, unless this is set when they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Bundle",
    "Detector",
    "Session",
    "UserError",
    "compare",
    "export",
    "fit",
    "inspect",
    "optimize",
    "read_bundle",
    "verify",
]

# Imported on first use, so that `--help` answers at once.
_MODULES = {
    "Bundle": "bundle",
    "Detector": "runtime.detector",
    "Session": "runtime.session",
    "UserError": "errors",
    "compare": "analysis.comparison",
    "inspect": "analysis.inspection",
    "export": "runtime.exporting",
    "fit": "runtime.checks",
    "optimize": "optimization",
    "read_bundle": "bundle",
    "verify": "runtime.checks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
