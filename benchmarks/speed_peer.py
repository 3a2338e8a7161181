"""OpenVINO on one thread, as speed.py's peer. It runs this project's own ONNX export.

It is tried in each float precision, and quantized to int8 by NNCF in two ways. Its int8 spikes are
those of NNCF's own rounding, and equal neither the float network's nor a chip's.
"""

import logging
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# Where this package cannot be imported, OpenVINO and NNCF send no usage statistics.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import nncf  # noqa: E402
import openvino  # noqa: E402

FLOAT, INT8, INT8_WEIGHTED = "float", "NNCF's default int8", "int8 in weighted layers only"
PRECISIONS = {"FP32": "f32", "BF16": "bf16", "FP16": "f16"}
ONE_THREAD = {
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,
}
# By default NNCF also quantizes the neurons' own arithmetic, which OpenVINO then cannot fuse.
NEURON_OPS = ["Add", "Subtract", "Multiply", "Divide", "Greater", "GreaterEqual", "Equal", "Select"]


def contenders(path: Path, inputs: Sequence[NDArray]) -> dict[str, Callable[[], int]]:
    """For each form of the network, a run over the inputs in the float precision that suits it."""
    core, runs = openvino.Core(), {}
    offered = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for form, model in forms(core.read_model(path), inputs):
        options = {}
        for precision in (PRECISIONS[name] for name in PRECISIONS if name in offered):
            hints = ONE_THREAD | {"INFERENCE_PRECISION_HINT": precision}
            request = core.compile_model(model, "CPU", hints).create_infer_request()
            assert np.ptp([infer(request, x).copy() for x in inputs]), "a constant is no result"
            options[precision] = partial(infer_all, request, inputs)
        best = min(options, key=lambda precision: least_seconds(options[precision]))
        runs[f"{form}, {best}"] = options[best]
    return runs


def forms(model: openvino.Model, inputs: Sequence[NDArray]) -> Iterator[tuple[str, openvino.Model]]:
    yield FLOAT, model
    nncf.set_log_level(logging.ERROR)
    # Correcting biases takes minutes, and changes no time.
    quickly = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
    for form, ignored in ((INT8, []), (INT8_WEIGHTED, NEURON_OPS)):
        with redirect_stdout(StringIO()):  # Its progress bar.
            quantized = nncf.quantize(
                model,
                nncf.Dataset(inputs),
                subset_size=len(inputs),
                ignored_scope=nncf.IgnoredScope(types=ignored, validate=False),
                advanced_parameters=quickly,
            )
        yield form, quantized


def least_seconds(run: Callable[[], int]) -> float:
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3))


def infer_all(request: openvino.InferRequest, inputs: Sequence[NDArray]) -> int:
    return len([infer(request, x) for x in inputs])


def infer(request: openvino.InferRequest, x: NDArray) -> NDArray:
    return request.infer([x], share_inputs=True, share_outputs=True)[0]
