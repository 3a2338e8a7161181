"""The host graph's kernels, against ONNX Runtime."""

import numpy as np
import pytest

from eas_neuro import graph as op
from eas_neuro.backends.cpu import HeadProgram, is_head
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.graph.onnx_graph import write_ops
from eas_neuro.workers import Workers

COUNTS = op.TensorType(1, 20, 24, 21).counting(3, 1 / 3)


def connection(rng, bits, reads, channels, size=1, stride=1):
    weights = rng.integers(-64, 65, (channels, size, size, reads))
    scale = rng.uniform(0.5, 1.5, channels).astype(np.float32) / (18 * size * reads**0.5)
    bias, layout = rng.normal(size=channels).astype(np.float32), (size // 2,) * 2
    geometry = {"stride": (stride,) * 2, "padding": layout}
    if bits == 8:
        return op.Int8Conv(weights.astype(np.int8), scale, bias, **geometry)
    return op.FloatConv((weights * scale[:, None, None, None]).astype(np.float32), bias, **geometry)


def head(bits, classes=13):
    """Two levels, joined top-down, each with YOLOX's two towers."""
    rng, nodes = np.random.default_rng(0), [op.Dequantize("x", "head", (), COUNTS)]

    def conv(name, source, channels, size, stride=1, activation="silu"):
        reads = COUNTS.channels if source == "x" else 24
        weights = connection(
            rng, 32 if activation == "none" else bits, reads, channels, size, stride
        )
        nodes.append(op.Conv(name, "head", (source,), weights, activation))

    conv("lateral", "x", 24, 1)
    conv("coarse", "x", 24, 3, 2)
    nodes.append(op.Upsample("up", "head", ("coarse",)))
    nodes.append(op.Add("fine", "head", ("up", "lateral")))
    for level in ("fine", "coarse"):
        for tower in ("cls", "reg"):
            conv(f"{level}.{tower}0", level, 24, 3)
            conv(f"{level}.{tower}1", f"{level}.{tower}0", 24, 3)
        ends = {"box": ("reg1", 4), "obj": ("reg1", 1), "cls": ("cls1", classes)}
        for name, (source, channels) in ends.items():
            conv(f"{level}.{name}", f"{level}.{source}", channels, 1, activation="none")
        nodes.append(op.Concat(f"{level}.all", "head", tuple(f"{level}.{name}" for name in ends)))
    nodes.append(op.DecodeBoxes("rows", "head", ("fine.all", "coarse.all"), (8, 16)))
    return op.Graph(tuple(nodes), ("rows",), 3)


def counts(seed):
    x = np.random.default_rng(seed).integers(0, 4, COUNTS.shape, np.uint8)
    x[:, 5:, 9:] = x[0, 0, 0]
    return {"x": x}


@pytest.mark.parametrize("activation", ["none", "relu", "lrelu", "silu"])
@pytest.mark.parametrize(("bits", "size", "stride"), [(8, 1, 1), (8, 3, 1), (8, 3, 2), (32, 3, 2)])
@pytest.mark.parametrize("spread", [0, 1, 400])
def test_a_convolution_gives_what_onnx_runtime_gives(bits, size, stride, activation, spread):
    rng, edge = np.random.default_rng(size), op.TensorType(1, 21, 23, 5, "potential", unit=1 / 1024)
    conv = op.Conv("y", "", ("x",), connection(rng, bits, 5, 35, size, stride), activation)
    graph = op.Graph((op.Dequantize("x", "", (), edge), conv), ("y",), 1)
    given = {"x": rng.integers(-300, 1000, edge.shape, np.int32) * spread}
    expected = Interpreter(graph)(given)["y"]
    assert is_head(graph) and expected.std() > 0.1
    tolerance = 1e-6 * abs(expected).max()
    np.testing.assert_allclose(HeadProgram(graph)(given)["y"], expected, 1e-5, tolerance)


@pytest.mark.parametrize(("bits", "tolerance"), [(32, 1e-4), (8, 0.01)])
def test_a_head_gives_the_rows_that_onnx_runtime_gives(bits, tolerance):
    """In 8 bits, a float's last bit can move a few values to the next level."""
    graph = head(bits)
    rows, expected = (run(counts(0))["rows"] for run in (HeadProgram(graph), Interpreter(graph)))
    assert is_head(graph) and (expected.std(2) > 0.01).all()
    assert np.mean(abs(rows - expected) / (abs(expected) + 1), 2).max() < tolerance


@pytest.mark.parametrize("bits", [8, 32])
def test_rows_over_the_threshold_depend_on_neither_it_nor_the_threads(bits):
    graph, workers = head(bits), Workers(3)
    whole = HeadProgram(graph)
    least = float(np.quantile(whole(counts(0))["rows"][0, 0, :, 4], 0.9))
    gated = HeadProgram(graph, least)
    for seed in range(3):
        expected = whole(counts(seed))["rows"][0, 0]
        np.testing.assert_array_equal(whole(counts(seed), workers)["rows"][0, 0], expected)
        passing = expected[:, 4] >= np.float32(least)
        assert passing.any()
        for threads in (None, workers):
            rows = gated(counts(seed), threads)["rows"][0, 0]
            assert (rows != expected).any(), "nothing was skipped"
            np.testing.assert_array_equal(rows[passing], expected[passing])
            np.testing.assert_array_equal(rows[:, :5], expected[:, :5])
    workers.close()


def test_onnx_nodes_have_names_of_their_own():
    onnx = write_ops(head(8))
    model = onnx.finish({"/rows": (onnx.values[head(8).outputs[0]], [None] * 4)})
    names = [node.name for node in model.graph.node]
    assert len(set(names)) == len(names) > 10


def test_other_graphs_are_left_to_onnx_runtime():
    nodes = op.Dequantize("x", "", (), COUNTS), op.Activate("y", "", ("x",), "softmax")
    assert not is_head(op.Graph(nodes, ("y",), 1))
