"""Runs the ANN part in ONNX Runtime."""

from collections.abc import Mapping

import onnxruntime
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.graph import Ann

_FATAL = 4


class AnnRunner:
    """Turns the graph's outputs into rows. Each call uses one thread, and calls may overlap."""

    def __init__(self, ann: Ann) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(
                ann.onnx, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its errors have no base class of their own.
            raise _refusal("cannot be loaded", error) from error
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, values: Mapping[str, NDArray]) -> NDArray:
        try:
            (rows,) = self._session.run(None, {name: values[name] for name in self._inputs})
        except Exception as error:
            raise _refusal("does not fit the graph", error) from error
        return rows


def _refusal(fault: str, error: Exception) -> UserError:
    return UserError(f"The ANN part {fault}: {' '.join(str(error).split()):.300}")
