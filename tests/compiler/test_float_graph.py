import json

import numpy as np
import onnx
import onnxruntime
import pytest
from small_networks import lively, lively_network, poisson_bins

from eas_neuro.exporters.onnx import onnx_model
from eas_neuro.graph import Graph, Input, TensorType
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.models import configure
from eas_neuro.models.checkpoint import from_module, load_checkpoint
from eas_neuro.models.float_graph import float_graph


def checked(model):
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in onnx.load_from_string(model).graph.node} == {""}
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return lambda bins: session.run(None, {"bins": bins})[0]


def test_onnx_runtime_gives_the_golden_outputs(reference_run):
    checkpoint = load_checkpoint(reference_run / "best_ckpt.pth")
    run = checked(onnx_model(float_graph(checkpoint.config, checkpoint.weights)))
    with np.load(reference_run / "golden.npz") as golden:
        for window in "01":
            rows = run(golden[f"{window}/bins"])
            assert rows[:, 4].max() > 0.5
            np.testing.assert_allclose(rows, golden[f"{window}/output"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", range(14))
def test_samplers_give_the_authors_slices(shared, case):
    with np.load(shared / "reference" / "samplers.npz") as file:
        bins, expected = file["bins"], file[f"{case}/output"]
        settings = configure(
            **json.loads(str(file[f"{case}/settings"])), width=1 / 64, input_size=(32, 32)
        )
        weights = {k.split("/")[2]: file[k] for k in file if k.startswith(f"{case}/weights/")}
    ours = from_module(lively(settings)).weights
    edge = TensorType(len(bins), *bins.shape[2:], bins.shape[1])
    nodes = Input("bins", "sampler", (), edge), float_graph(settings, ours | weights)["sampler"]
    slices = Interpreter(Graph(nodes, ("sampler",), settings.T))({"bins": bins})["sampler"]
    assert expected.any()
    np.testing.assert_allclose(slices.transpose(0, 3, 1, 2), expected, atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"use_spike": False, "Ts": 2, "act": "lrelu", "write_zero": False},
        {"use_spike": True, "embedding": "snn", "norm": True, "act": "relu", "T": 1},
        {"use_spike": "full_spike", "embedding": "count", "aggregation": "voxel_cube"},
        {"use_spike": "full_spike_v2", "T": 2, "Ts": 2, "Tm": 3, "depth": 0.67, "reset": -0.25},
    ],
    ids=lambda changes: str(changes["use_spike"]),
)
def test_every_variant_matches_torch(changes):
    network = lively_network(input_size=(32, 64), **changes)
    checkpoint = from_module(network, changes | {"input_size": (32, 64)})
    run = checked(onnx_model(float_graph(checkpoint.config, checkpoint.weights)))
    windows = [poisson_bins(checkpoint.config.settings, seed) for seed in range(3)]
    assert not np.allclose(run(windows[0]), run(windows[1]), rtol=1e-2)
    # A potential within float rounding of its threshold can flip a spike, and so one window.
    pairs = [(run(x), network.trace(x)["output"]) for x in windows]
    for rows in (rows for pair in pairs for rows in pair):
        rows[:, 2:4] = np.log1p(rows[:, 2:4])  # An untrained network takes sizes to 1e36.
    assert sum(np.allclose(*pair, rtol=2e-3, atol=1e-3) for pair in pairs) >= 2
