"""What quantization costs an imported network is refused, or recorded in its bundle."""

import numpy as np
import pytest

from eas_neuro import UserError, read_bundle
from eas_neuro import graph as op
from eas_neuro.bundle import write_bundle
from eas_neuro.compiler.fidelity import MeasuredNetwork
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.events.tensors import Tensors
from eas_neuro.frontends.imported import SPIKING, describe_imported

STEPS, WIDTH = 16, 64
WEIGHTS = np.random.default_rng(0).normal(0.03, 0.1, (WIDTH, WIDTH))


def network(*matrices, example=None):
    edge = op.TensorType(STEPS, 1, 1, WIDTH, axes="TC").counting(1)
    nodes = [op.Input("x", SPIKING, (), edge)]
    for index, weights in enumerate(matrices):
        dense = op.FloatConv(np.float32(weights[:, None, None]), np.zeros(WIDTH), dense=True)
        nodes.append(op.Conv(f"fc{index}", SPIKING, (nodes[-1].name,), dense))
        nodes.append(op.LIF(f"lif{index}", SPIKING, (nodes[-1].name,), 0.8, reset="hard"))
    graph = op.Graph(tuple(nodes), (nodes[-1].name,), STEPS)
    return MeasuredNetwork(graph, *describe_imported(graph, "net", "0"), example=example)


def with_outlier(size):
    weights = WEIGHTS.copy()
    weights[0, :2] = size, -size
    return weights


def windows(rate):
    return np.random.default_rng(1).random((8, STEPS, WIDTH, 1, 1)) < rate


def test_a_healthy_network_records_no_loss():
    assert network(WEIGHTS, WEIGHTS).compile().provenance.losses == ()


@pytest.mark.parametrize("bits", [None, 7])
def test_a_ruined_layer_is_refused_at_any_width(bits):
    with pytest.raises(UserError, match=r"At 8 bits, layer lif1 gets .* random .*--calibrate"):
        network(WEIGHTS, with_outlier(200)).compile(QuantizationRecipe(bits=bits))


def test_ruin_behind_a_layer_that_random_spikes_leave_silent_is_found():
    with pytest.raises(UserError, match="layer lif1 gets"):
        network(WEIGHTS / 100, with_outlier(200)).compile()


def test_a_smaller_loss_stays_in_the_bundle(tmp_path, caplog):
    write_bundle(network(with_outlier(25)).compile(), tmp_path / "x.eas.h5")
    (loss,) = read_bundle(tmp_path / "x.eas.h5").provenance.losses
    assert loss.layer == "lif0" and loss.share > 0.1 and loss.description in caplog.text


def test_the_loss_is_that_of_the_bits_that_were_asked_for():
    (loss,) = network(WEIGHTS).compile(QuantizationRecipe(bits=2)).provenance.losses
    assert loss.description.startswith("At 2 bits") and loss.share > 0.1


def test_real_input_overrules_random_spikes():
    """Only the first four inputs ever fire, and their weights survive the rounding."""
    weights, x = np.full((WIDTH, WIDTH), -0.07), windows(0.3)
    weights[:, :4], weights[0, 0], x[:, :, 4:] = 8 * 20 / 127, 20, False
    with pytest.raises(UserError, match="random spikes"):
        network(weights).compile()
    assert network(weights, example=x).compile().provenance.losses == ()
    assert network(weights).compile(calibration=Tensors("real", x)).provenance.losses == ()
