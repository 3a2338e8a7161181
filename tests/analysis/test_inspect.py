import json
from dataclasses import replace

import numpy as np
import pytest
import scalar_rules
from float_graphs import bundle_of, classifier, counts
from PIL import Image
from tiny_graphs import with_node

from eas_neuro import Session, UserError, inspect, read_bundle
from eas_neuro.bundle import write_bundle

DEAD, SATURATED = "backbone.C3_n4.conv3", "backbone.C3_n3.conv3"


def test_planted_dead_and_saturated_layers_are_flagged(cli, small):
    bundle = read_bundle(small / "model.eas.h5")
    healthy = json.loads(
        cli("inspect", small / "clip_td.dat", "-m", small / "model.eas.h5", "--json").out
    )
    assert (healthy["dead"], healthy["saturated"], len(healthy["layers"])) == ([], [], 59)
    graph = bundle.graph
    for name, bias in ((DEAD, -8192), (SATURATED, 8192)):
        neurons = graph[name].neurons
        graph = with_node(
            graph, name, neurons=replace(neurons, bias=np.full_like(neurons.bias, bias))
        )
    write_bundle(replace(bundle, graph=graph), "planted.eas.h5")
    planted = json.loads(cli("inspect", small / "clip_td.dat", "--json").out)
    assert (planted["dead"], planted["saturated"]) == ([DEAD], [SATURATED])
    said = cli("inspect", small / "clip_td.dat", "-o", "rates.png").out.splitlines()
    assert said[:2] == ["1 dead layer: C3_n4.conv3.", "1 saturated layer: C3_n3.conv3."]
    assert Image.open("rates.png").height > 1000


def test_traces_equal_the_oracles_and_rates_the_spikes():
    bundle, x = bundle_of(classifier()), counts(5)
    found, graph = inspect(bundle, x, layers="*", window=3), bundle.graph
    values = scalar_rules.evaluate(graph, x[:, 3])
    with Session(bundle, watch="*") as session:
        session(x)
    assert list(found.traces) == ["features.2", "dense"]
    for layer, (name, trace) in zip(found.layers, found.traces.items(), strict=True):
        node = graph[name]
        currents = scalar_rules.layer_currents(node, [values[s] for s in node.sources], graph.steps)
        spikes, potential = scalar_rules.integrate(currents, node.neurons)
        assert spikes.any()
        np.testing.assert_array_equal(trace.spikes, spikes)
        np.testing.assert_array_equal(trace.potential, potential)
        np.testing.assert_array_equal(potential > trace.threshold, spikes)
        assert layer.firing_rate == pytest.approx(session.spikes[name].mean())
    expected = session.spikes["features.2"].mean((0, 1, 2))
    np.testing.assert_allclose(found.traces["features.2"].firing_map, expected)
    busiest = session.spikes["dense"].sum((0, 2)).argmax()
    assert inspect(bundle, x, layers="dense").window == busiest


@pytest.mark.parametrize("file", ["model.eas.h5", "checkpoint.pt"])
def test_chosen_layers_go_to_a_picture_and_to_arrays(cli, small, file):
    chosen = small / "clip_td.dat", "-m", small / file, "--layer", "dark3.0", "--layer", "sampler*"
    assert (
        cli("inspect", *chosen, "-o", "a.svg").code
        == cli("inspect", *chosen, "-o", "a.npz").code
        == 0
    )
    with np.load("a.npz") as arrays:
        parts = ("spikes", "potential", "threshold")
        spikes, potential, threshold = (arrays[f"backbone.backbone.dark3.0/{x}"] for x in parts)
        assert spikes.shape == (3, 8, 12, 32) and arrays["sampler.spikes/spikes"].any()
    assert spikes.any() and ((potential > threshold) == spikes).mean() > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [({"layers": "pool"}, "no layer 'pool'"), ({"window": 2}, "from 0 to 1")],
)
def test_a_wrong_choice_is_named(options, message):
    with pytest.raises(UserError, match=message):
        inspect(bundle_of(classifier()), counts(2), **options)
