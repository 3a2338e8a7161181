"""Quantize a spiking network, run it on a CPU, in Lava or on Loihi 2, and estimate its energy."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eas_neuro.analysis.comparison import compare
    from eas_neuro.analysis.inspection import inspect
    from eas_neuro.api.checks import fit, verify
    from eas_neuro.api.exporting import export
    from eas_neuro.api.profiling import profile
    from eas_neuro.bundle import Bundle, read_bundle
    from eas_neuro.errors import UserError
    from eas_neuro.evaluation import evaluate
    from eas_neuro.frontends.pytorch.adapters.stated import LIF
    from eas_neuro.optimization import optimize
    from eas_neuro.report.page import write_report
    from eas_neuro.runtime.detector import Detector
    from eas_neuro.runtime.session import Session
    from eas_neuro.runtime.windows import as_windows

# Recent releases of ONNX Runtime report their use to Microsoft, unless this is set when they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each is imported on first use, so that `--help` answers at once.
_MODULES = {
    "Bundle": "bundle",
    "Detector": "runtime.detector",
    "LIF": "frontends.pytorch.adapters.stated",
    "Session": "runtime.session",
    "UserError": "errors",
    "as_windows": "runtime.windows",
    "compare": "analysis.comparison",
    "evaluate": "evaluation",
    "export": "api.exporting",
    "fit": "api.checks",
    "inspect": "analysis.inspection",
    "optimize": "optimization",
    "profile": "api.profiling",
    "read_bundle": "bundle",
    "verify": "api.checks",
    "write_report": "report.page",
}
__all__ = [
    "LIF",
    "Bundle",
    "Detector",
    "Session",
    "UserError",
    "as_windows",
    "compare",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "optimize",
    "profile",
    "read_bundle",
    "verify",
    "write_report",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
