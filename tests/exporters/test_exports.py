"""netx, NIR and ONNX files: what reads them gives our spikes, and nothing is lost in writing."""

import json
import shutil
from dataclasses import replace

import h5py
import nir
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from exported_networks import bundle_of, classifier, first_layer_input, layer, random_counts, run
from small_networks import poisson_bins
from spikingjelly.activation_based import functional, neuron
from spikingjelly.activation_based import layer as layers

from eas_neuro import Session, UserError, export, read_bundle
from eas_neuro import graph as op


def assert_same_spikes(bundle, again):
    counts = random_counts(bundle)
    y, expected = run(bundle, counts)
    y_again, found = run(again, first_layer_input(bundle, counts))
    for ours, theirs in zip(expected, found, strict=True):
        np.testing.assert_array_equal(theirs, ours)
    return y, y_again


@pytest.mark.parametrize("ending", [".net", ".nir"])
@pytest.mark.parametrize("bits", [8, 4])
def test_a_detector_comes_back_with_the_same_spikes(student, tmp_path, ending, bits):
    bundle = export(student / "student.pt", tmp_path / f"out{ending}", bits=bits)
    assert_same_spikes(bundle, export(tmp_path / f"out{ending}"))


@pytest.mark.parametrize("ending", [".net", ".nir"])
@pytest.mark.parametrize("mode", ["avg", "sum"])
def test_a_classifier_comes_back_with_the_same_spikes(tmp_path, ending, mode):
    bundle = export(classifier(mode=mode), path := tmp_path / f"out{ending}")
    assert list(tmp_path.iterdir()) == [path]
    y, again = assert_same_spikes(bundle, export(path))
    assert np.abs(again - y).max() <= (0 if ending == ".net" else 0.02 * np.abs(y).max())


@pytest.mark.parametrize("ending", [".net", ".nir", ".onnx"])
def test_a_live_module_is_exported(tmp_path, ending):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        layers.Conv2d(2, 4, 3, padding=1),
        neuron.LIFNode(decay_input=False, v_threshold=0.3),
        layers.Flatten(),
        layers.Linear(4 * 5 * 6, 7),
    )
    functional.set_step_mode(module, "m")
    x = torch.poisson(torch.full((4, 3, 2, 5, 6), 0.5))
    bundle = export(module, path := tmp_path / f"out{ending}", example=x)
    if ending == ".onnx":
        model = onnxruntime.InferenceSession(path)
        (y,) = model.run(None, {model.get_inputs()[0].name: x.numpy().swapaxes(0, 1)})
        np.testing.assert_allclose(y.swapaxes(0, 1), module(x).detach(), atol=1e-5)
        return
    y, spikes = assert_same_spikes(bundle, export(path))
    head = onnxruntime.InferenceSession(f"{path}.head.onnx")
    feed = {head.get_inputs()[0].name: spikes[:, 0].transpose(0, 2, 3, 1).astype(np.uint8)}
    np.testing.assert_allclose(head.run(None, feed)[0], y[:, 0], atol=1e-5)


def branching():
    rng = np.random.default_rng(2)
    nodes = [
        op.Input("x", "backbone", (), op.TensorType(4, 6, 6, 3).counting(1)),
        layer(rng, "input", ("x",), 3, 3, 300, kernel=3),
        layer(rng, "b", ("input", "x"), 3, 3, 15, kernel=3),
        op.Add("sum", "backbone", ("input", "b")),
        layer(rng, "output", ("sum",), 3, 4, 300, kernel=3),
    ]
    nodes[2] = replace(nodes[2], neurons=replace(nodes[2].neurons, decay=3000))
    return bundle_of(nodes, 4)


def test_nir_holds_branches_low_thresholds_and_any_names(tmp_path):
    bundle = export(branching(), tmp_path / "out.nir")
    nir.read(tmp_path / "out.nir")
    assert_same_spikes(bundle, export(tmp_path / "out.nir"))


def test_faults_that_nirs_readers_would_meet_are_warned_of(student, tmp_path, caplog):
    path, rng = tmp_path / "out.nir", np.random.default_rng(0)
    x = op.Input("x", "backbone", (), op.TensorType(2, 6, 6, 3).counting(1))
    for bundle, words in [
        (classifier(mode="avg"), "runs pool wrongly"),
        (classifier(mode="sum"), "runs d wrongly"),
        (branching(), "runs b wrongly"),
        (bundle_of([x, layer(rng, "a", ("x",), 3, 3, 300, kernel=(1, 3))], 2), "type_check=False"),
    ]:
        caplog.clear()
        export(bundle, path)
        assert words in caplog.text
    with pytest.raises(ValueError, match="type mismatch"):
        nir.read(path)
    assert nir.read(path, type_check=False).nodes["a.conv"].weight.shape == (3, 3, 1, 3)
    caplog.clear()
    export(student / "student.eas.h5", path)
    assert "Norse" not in caplog.text and "type_check" not in caplog.text


@pytest.mark.parametrize("library", ["snntorch", "norse"])
def test_other_libraries_run_the_nir_file(student, tmp_path, library):
    bundle = export(student / "student.eas.h5", tmp_path / "out.nir")
    counts, graph = random_counts(bundle), nir.read(tmp_path / "out.nir")
    if library == "snntorch":
        network = pytest.importorskip("snntorch.import_nir").import_from_nir(graph)
    else:
        network = pytest.importorskip("norse.torch").from_nir(graph, dt=graph.metadata["dt"])
    found, state = [], ()
    for module in network.modules():
        if type(module).__name__ in ("Leaky", "LIFBoxCell"):
            module.register_forward_hook(
                lambda _, __, y: found.append((y[0] if isinstance(y, tuple) else y).detach())
            )
    for x in first_layer_input(bundle, counts):
        state = network(torch.tensor(x).float(), *state)[1:]
    _, expected = run(bundle, counts)
    for index, ours in enumerate(expected):
        theirs = torch.stack(found[index :: len(expected)]).numpy()
        assert (theirs != ours).sum() <= 0.02 * ours.sum()


def test_the_host_head_gives_the_bundles_rows_from_the_taps(student, tmp_path):
    bundle = export(student / "student.eas.h5", tmp_path / "out.net")
    counts = random_counts(bundle, 1)
    rows, spikes = run(bundle, counts)
    with h5py.File(tmp_path / "out.net") as file:
        assert dict(file.attrs) == {
            "reset_interval": 2,
            "reset_offset": 1,
            "input_message_bits": 16,
        }
        taps, name = file["host/taps"][()], file["host/head"].asstr()[()]
    assert taps.tolist() == [2, 3, 4]
    head = onnxruntime.InferenceSession(tmp_path / name)
    summed = (spikes[tap - 1].sum(0, np.uint8).transpose(0, 2, 3, 1) for tap in taps)
    feed = {value.name: x for value, x in zip(head.get_inputs(), summed, strict=True)}
    np.testing.assert_allclose(head.run(None, feed)[0], rows[0], 1e-5, 1e-5)


@pytest.mark.parametrize("kind", ["eas-snn", "chain"])
def test_the_onnx_model_takes_a_batch_and_describes_itself(small, student, tmp_path, kind):
    checkpoint = small / "checkpoint.pt" if kind == "eas-snn" else student / "student.pt"
    settings = export(checkpoint, tmp_path / "batch.onnx", onnx=tmp_path / "one.onnx").settings
    onnx.checker.check_model(tmp_path / "batch.onnx", full_check=True)
    batch, one = (onnxruntime.InferenceSession(tmp_path / f"{n}.onnx") for n in ("batch", "one"))
    bins = np.stack([poisson_bins(settings, seed) for seed in range(3)])
    (rows,) = batch.run(["rows"], {"bins": bins})
    assert np.abs(rows[0] - rows[1]).max() > 0.01
    np.testing.assert_allclose(rows, [one.run(None, {"bins": x})[0] for x in bins], 1e-4, 1e-4)
    with Session(checkpoint) as session:
        np.testing.assert_allclose(rows, session(bins.swapaxes(0, 1)), 1e-3, 1e-3)
    facts = {k: json.loads(v) for k, v in batch.get_modelmeta().custom_metadata_map.items()}
    assert facts["class_names"] == list(settings.class_names)
    assert (facts["window"], facts["Tm"], facts["input_size"]) == (-200, 4, [64, 96])
    assert facts["resize"] == ("linear" if kind == "eas-snn" else "sum")


@pytest.mark.parametrize("ending", [".net", ".nir"])
def test_a_soft_reset_detector_is_refused_by_layer(small, tmp_path, ending):
    with pytest.raises(UserError, match=r"dark2\S* has a soft reset.*eas-neuro optimize"):
        export(small / "model.eas.h5", tmp_path / f"out{ending}")
    assert not list(tmp_path.iterdir())


def test_netx_refuses_what_is_no_chain_or_does_not_fit(tmp_path):
    x, a, pool, *rest = classifier().graph.nodes
    loud = replace(a, neurons=replace(a.neurons, bias=a.neurons.bias + 5000))
    overlapping = replace(pool, geometry=op.Geometry((3, 3), (2, 2), (1, 1)))
    many = replace(x, edge=x.edge.counting(255))
    (dense,) = rest[1].synapses
    negative, zero = (
        replace(rest[1], connections=(replace(dense, weights=weights),))
        for weights in (dense.weights.clip(-64, 0), dense.weights * 0)
    )
    long = replace(x, edge=op.TensorType(3, 2, 200, 2).counting(1))
    row = replace(pool, sources=("x",), geometry=op.Geometry((1, 200), (1, 200)))
    ones = op.Synapses(np.ones((4, 1, 1, 2), np.int8))
    after = replace(rest[0], connections=(ones,))
    for bundle, reason in [
        (branching(), "input is on a branch"),
        (classifier(mode="max"), "pool is max pooling"),
        (bundle_of([x, loud], 3), "a has a bias over 4095"),
        (bundle_of([x, a, overlapping, *rest], 3), "pool pools patches that do not tile"),
        (bundle_of([many, a], 3), "a has an input that can add up to over 16 bits"),
        (bundle_of([x, a, pool, rest[0], negative], 3), "c has dense weights from -64 to 0"),
        (bundle_of([x, a, pool, rest[0], zero], 3), "c has dense weights from 0 to 0"),
        (bundle_of([long, row, after], 3), "b has a kernel, stride or padding over 127"),
    ]:
        with pytest.raises(UserError, match=reason):
            export(bundle, tmp_path / "out.net")


def test_the_command_names_both_files(student, cli, tmp_path):
    result = cli("export", student / "student.eas.h5", "-o", "s.net", "--json")
    answer = json.loads(result.out)
    assert (answer["output"], answer["head"]) == ("s.net", "s.net.head.onnx")
    assert "s.nir.head.onnx" in cli("export", student / "student.eas.h5", "-o", "s.nir").out
    assert cli("export", "s.net").code == 0
    assert read_bundle(tmp_path / "s.eas.h5").settings.max_count == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("s.eas.h5 -o s.onnx", "holds no float model"),
        ("s.eas.h5 -o s.net --bits 4", "quantized already"),
        ("s.eas.h5 -o s.net --set T=4", "compiled into the bundle"),
        ("s.net.head.onnx -o s.net", "would replace"),
        ("s.pt -o s.nir --onnx s.nir.head.onnx", "would replace"),
        ("s.pt -o s.net --keep-sample", "stores events in a bundle"),
    ],
)
def test_a_refused_export_changes_no_file(student, cli, tmp_path, arguments, message):
    for name in ("s.eas.h5", "s.net.head.onnx"):
        shutil.copy(student / "student.eas.h5", tmp_path / name)
    shutil.copy(student / "student.pt", tmp_path / "s.pt")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("export", *arguments.split())
    assert result.code == 2 and message in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
