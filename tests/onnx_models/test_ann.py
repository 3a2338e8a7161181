from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from small_networks import lively_network, poisson_bins

from eas_neuro.compiler.lowering import lower
from eas_neuro.compiler.onnx_ann import build_ann
from eas_neuro.errors import UserError
from eas_neuro.frontends.eas_snn.model import from_module, load_checkpoint
from eas_neuro.runtime.ann import AnnRunner
from eas_neuro.runtime.floating import as_graph_values


def parts(checkpoint, bins, bits):
    """The ANN part, the float network's inputs to it, and the float network's rows."""
    graph = lower(checkpoint.weights, checkpoint.settings)
    ann = build_ann(checkpoint.weights, checkpoint.settings, graph, bits)
    onnx.checker.check_model(ann.onnx, full_check=True)
    trace = checkpoint.network.trace(bins)
    values = as_graph_values(graph, bins, trace, graph.outputs)
    assert all(value.any() for value in values.values())
    return ann, values, trace["output"]


def small(bits, **changes):
    network = lively_network(**changes)
    return parts(from_module(network), poisson_bins(network.settings, 0), bits)


@pytest.fixture(scope="module")
def head():
    return small(8)


@pytest.mark.parametrize("use_spike", [False, True, "full_spike", "full_spike_v2"])
def test_the_float_part_gives_the_networks_rows(use_spike):
    ann, values, expected = small(32, use_spike=use_spike, embedding="count")
    found = AnnRunner(ann)(values)
    for rows in (found, expected):
        # Sizes are exponentials, which an untrained network takes to 1e26.
        rows[:, 2:4] = np.log1p(rows[:, 2:4])
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-3)


def test_eight_bits_move_confident_boxes_by_under_a_pixel(reference_run):
    checkpoint = load_checkpoint(reference_run / "best_ckpt.pth")
    with np.load(reference_run / "golden.npz") as golden:
        ann, values, expected = parts(checkpoint, golden["0/bins"], 8)
    assert ann.bits == (32 if reference_run.name == "spiking_head" else 8)
    error, confident = np.abs(AnnRunner(ann)(values) - expected), expected[:, 4] > 0.5
    assert confident.any()
    assert error[confident, :4].max() < 1 and error[confident, 4:].max() < 0.1


def test_slices_never_meet_eight_bits():
    assert small(8, use_spike=False)[0].bits == 32


def test_no_pair_of_eight_bit_products_can_saturate_int16(head):
    tensors = map(numpy_helper.to_array, onnx.load_from_string(head[0].onnx).graph.initializer)
    peaks = [np.abs(tensor.astype(int)).max() for tensor in tensors if tensor.dtype == np.int8]
    assert len(peaks) == 15 and 2 * 255 * max(peaks) <= 32767


@pytest.mark.parametrize("count", [0, 3])
def test_eight_bits_hold_when_nothing_or_everything_fires(head, count):
    ann, values, _ = head
    values = {name: np.full_like(value, count) for name, value in values.items()}
    scores, expected = (AnnRunner(part)(values)[:, 4:] for part in (ann, small(32)[0]))
    assert expected.std() > 0.02
    assert np.abs(scores - expected).mean() < 0.01


def test_a_model_that_names_an_outside_file_is_refused(head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load_from_string(head[0].onnx)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    assert (tmp_path / "weights.bin").stat().st_size
    with pytest.raises(UserError, match="outside the bundle"):
        AnnRunner(replace(head[0], onnx=(tmp_path / "model.onnx").read_bytes()))


@pytest.mark.parametrize("length", [0, 1000])
def test_a_model_cut_short_is_refused_quietly(head, length, capfd):
    with pytest.raises(UserError, match="cannot be loaded"):
        AnnRunner(replace(head[0], onnx=head[0].onnx[:length]))
    assert capfd.readouterr() == ("", "")


def test_values_of_another_graph_are_refused_quietly(head, capfd):
    ann, values, _ = head
    with pytest.raises(UserError, match="does not fit the graph"):
        AnnRunner(ann)({name: value[:, 1:] for name, value in values.items()})
    assert capfd.readouterr() == ("", "")
