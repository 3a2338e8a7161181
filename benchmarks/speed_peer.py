"""OpenVINO on one thread, as speed.py's peer. It runs this project's own ONNX export."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import openvino
from numpy.typing import NDArray

PRECISIONS = {"FP32": "f32", "BF16": "bf16", "FP16": "f16"}
ONE_THREAD = {
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,
}


def fastest(model: Path, inputs: Sequence[NDArray]) -> tuple[str, Callable[[], int]]:
    """The float precision that is fastest on this machine, and a run over the inputs with it."""
    core, requests, seconds = openvino.Core(), {}, {}
    offered = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for precision in (PRECISIONS[name] for name in PRECISIONS if name in offered):
        options = ONE_THREAD | {"INFERENCE_PRECISION_HINT": precision}
        requests[precision] = core.compile_model(model, "CPU", options).create_infer_request()
        once = partial(infer, requests[precision], inputs[-1])
        assert np.ptp(once()) > 0, "a constant output is no result"
        seconds[precision] = min(timeit.repeat(once, number=1, repeat=3))
    best = min(seconds, key=seconds.__getitem__)
    request = requests[best]
    return best, lambda: len([infer(request, x) for x in inputs])


def infer(request: openvino.InferRequest, x: NDArray) -> NDArray:
    return request.infer([x], share_inputs=True, share_outputs=True)[0]
