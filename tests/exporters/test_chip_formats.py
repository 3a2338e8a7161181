"""Current-based neurons, groups and the weight field, in netx and NIR files."""

from dataclasses import replace
from pathlib import Path

import h5py
import nir
import numpy as np
import pytest
import torch
from exported_networks import bundle_of, random_counts, run, separable

from eas_neuro import UserError, export, read_bundle
from eas_neuro import graph as op
from eas_neuro.targets.loihi2.fit import fit

STORED = Path(__file__).parents[1] / "fixtures" / "v2"


def by_forward_euler(graph, names, x):
    """The last layer's spikes or potentials, by the equations of NIR's documentation."""
    dt, x = graph.metadata["dt"], torch.tensor(x).double()
    for name in names:
        if conv := graph.nodes.get(f"{name}.conv"):
            constants = torch.tensor(conv.weight).double(), torch.tensor(conv.bias).double()
            sliding = tuple(conv.stride), tuple(conv.padding), 1, int(conv.groups)
            drives = [torch.conv2d(each, *constants, *sliding).numpy() for each in x]
        else:
            dense = graph.nodes[f"{name}.dense"]
            drives = x.flatten(2).numpy() @ dense.weight.T + dense.bias
        node, i, v, outputs = graph.nodes[name], 0, 0, []
        for drive in drives:
            i = i + dt / node.tau_syn * (node.w_in * drive - i)
            v = v + dt / node.tau_mem * (node.v_leak - v + node.r * i)
            fires = isinstance(node, nir.CubaLIF)
            outputs.append(v > node.v_threshold if fires else v)
            v = v * ~outputs[-1] if fires else v
        x = torch.tensor(np.array(outputs)).double()
    return x.numpy()


@pytest.mark.parametrize("current_bias", [False, True])
@pytest.mark.parametrize("fires", [False, True])
def test_nir_holds_current_based_neurons_and_groups(tmp_path, caplog, current_bias, fires):
    *nodes, last = separable(current_bias=current_bias).graph.nodes
    if not fires:
        current = {"current_decay": 2000, "current_bias": last.neurons.current_bias}
        last = replace(last, neurons=op.Accumulator(3000, last.neurons.bias, 1e-3, **current))
    bundle = export(bundle_of([*nodes, last], 4), tmp_path / "out.nir")
    graph, counts = nir.read(tmp_path / "out.nir", type_check=False), random_counts(bundle)
    assert "a.conv has groups" in caplog.text and graph.nodes["b.conv"].weight.shape[1] == 1
    expected = run(bundle, counts)[0]
    np.testing.assert_allclose(by_forward_euler(graph, "abc", counts), expected, atol=0.01)


@pytest.mark.parametrize(("name", "current_bias"), [("a.net", 0), ("a.nir", 0), ("a.nir", 1)])
def test_currents_and_groups_come_back_with_the_same_spikes(tmp_path, name, current_bias):
    bundle = export(separable(current_bias=current_bias), tmp_path / name)
    counts = random_counts(bundle)
    np.testing.assert_array_equal(run(export(tmp_path / name), counts)[0], run(bundle, counts)[0])


def test_a_nir_file_states_its_conventions(student, tmp_path):
    export(student / "student.eas.h5", tmp_path / "out.nir")
    stated = nir.read(tmp_path / "out.nir").metadata
    expected = {"producer": "eas-neuro", "dt": 1e-4, "reset": "hard", "comparison": ">"}
    assert {key: stated[key] for key in expected} == expected


def test_what_a_format_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="c adds a bias to its synaptic current"):
        export(separable(current_bias=True), tmp_path / "out.net")
    x, a, *_ = separable().graph.nodes
    lossless = replace(a, neurons=replace(a.neurons, decay=4096))
    with pytest.raises(UserError, match="a has current-based neurons with no leak"):
        export(bundle_of([x, lossless], 4), tmp_path / "out.nir")


def convolutions(path):
    with h5py.File(path) as file:
        return [layer["weight"][()] for layer in file["layer"].values() if "stride" in layer]


def test_a_netx_file_fills_the_weight_field_with_even_numbers(student, tmp_path):
    export(student / "student.pt", tmp_path / "out.net")
    weights = np.concatenate([x.ravel() for x in convolutions(tmp_path / "out.net")])
    assert not (weights % 2).any() and (weights % 4).mean() > 0.5 and np.ptp(weights) > 450


def test_a_stored_bundle_is_doubled_for_netx_where_that_is_exact(tmp_path):
    x, first, *_ = read_bundle(STORED / "imported.eas.h5").graph.nodes
    bundle = export(bundle_of([x, first], 4), tmp_path / "out.net")
    (weights,) = convolutions(tmp_path / "out.net")
    assert (first.synapses[0].weights % 2).any()
    np.testing.assert_array_equal(weights // 2, first.synapses[0].weights.transpose(0, 3, 1, 2))
    counts = random_counts(bundle)
    again = export(tmp_path / "out.net")
    np.testing.assert_array_equal(run(again, counts)[0], run(bundle, counts)[0])


def test_a_stored_bundle_that_cannot_be_doubled_is_refused_for_the_chip(tmp_path):
    stored = read_bundle(STORED / "student.eas.h5")
    with pytest.raises(UserError, match=r"chain\.0: it has odd weights.*Export the model again"):
        export(stored, tmp_path / "out.net")
    summary = fit(stored.graph).summary()
    assert "chain.0 has odd weights" in summary and "optimize" not in summary
    assert fit(export(STORED / "student.pth").graph).fits


def test_a_stored_nir_file_keeps_its_odd_weights():
    stored, again = read_bundle(STORED / "student.eas.h5"), export(STORED / "student.nir")
    for old, new in zip(stored.graph.spiking_layers, again.graph.spiking_layers, strict=True):
        np.testing.assert_array_equal(new.synapses[0].weights, old.synapses[0].weights)
        assert new.neurons.threshold == old.neurons.threshold
