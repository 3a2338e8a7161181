import numpy as np
import pytest
import torch
from small_networks import lively_network, poisson_bins

from eas_neuro import export
from eas_neuro.backends.cpu import Program
from eas_neuro.models.checkpoint import load_checkpoint, save_checkpoint
from eas_neuro.models.weights import batch_norm
from eas_neuro.training.loop import train
from eas_neuro.training.plan import make_plan

WEIGHT = "backbone.backbone.dark3.0.conv.0.weight"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "start.pth"
    save_checkpoint(path, lively_network(Tm=3, class_names="a,b"))
    return path


@pytest.mark.parametrize("bits", [2, 4])
def test_export_reproduces_what_was_fine_tuned(shapes, start, tmp_path, alone, bits):
    plan = make_plan(shapes, "tiny", {"bits": bits, "steps": 3, "validations": 1}, start)
    path = train(plan, tmp_path, alone).checkpoint
    tuned, graph = load_checkpoint(path), export(path).graph
    assert not np.allclose(tuned.unquantized[WEIGHT], plan.init.weights[WEIGHT], atol=1e-5)
    layers = {layer.name: layer for layer in tuned.network.layers}
    trace = tuned.network.trace(poisson_bins(tuned.config, 0))
    spikes = wrong = 0
    for node in (node for node in graph.spiking_layers if node.synapses):
        # Each channel's trained weights are its integers, times one scale.
        gain = batch_norm(tuned.weights, f"{node.name}.bn").gain[:, None, None, None]
        trained = tuned.weights[layers[node.name].weight_key].transpose(0, 2, 3, 1) * gain
        (synapses,) = node.synapses
        scale = np.abs(synapses.weights.astype(int)).max((1, 2, 3)) / np.abs(trained).max((1, 2, 3))
        np.testing.assert_allclose(
            trained * scale[:, None, None, None], synapses.weights, atol=1e-3
        )
        assert synapses.bits == bits and len(np.unique(synapses.weights)) <= 2**bits
        given = {name: trace[name] for name in node.sources}
        found = Program(graph, tuple(given), (node.name,))(given)[node.name]
        spikes, wrong = spikes + int(found.sum()), wrong + (found != trace[node.name]).sum()
    assert spikes > 10_000 and wrong < 0.01 * spikes


def test_init_keeps_the_network_and_takes_the_datas_classes(shapes, start):
    plan = make_plan(shapes, init=start)
    assert (
        plan.config.settings.Tm,
        plan.config.settings.width,
        plan.config.settings.input_size,
    ) == (3, 0.125, (64, 96))
    assert plan.config.settings.class_names == ("circle", "square", "triangle")
    assert plan.recipe.lr < make_plan(shapes).recipe.lr
    state = plan.network().state_dict()
    assert torch.equal(state[WEIGHT], torch.from_numpy(plan.init.weights[WEIGHT]))
    assert len(state["head.cls_preds.0.bias"]) == 3
