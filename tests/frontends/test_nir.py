"""NIR files, as the specification allows them, and what they must state."""

import shlex
from itertools import pairwise
from pathlib import Path

import nir
import numpy as np
import pytest
from exported_networks import first_layer_input, random_counts, run, separable
from nir_files import assert_gives
from scipy.signal import lfilter

from eas_neuro import Session, UserError, export, read_bundle

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2"
STEPS = 8
SPECIFIED = {"T": STEPS, "library": "nir"}
WEIGHT = np.random.default_rng(1).normal(0.02, 0.12, (5, 40)).astype(np.float32)
SPIKES = np.random.default_rng(2).integers(0, 2, (STEPS, 60, 40)).astype(np.float32)
ONES = np.ones(5)


@pytest.fixture
def write(tmp_path):
    def written(**named):
        """A chain from an input of 40 through a dense layer of 5."""
        chain = {"x": nir.Input([40]), "fc": nir.Linear(WEIGHT), **named, "y": nir.Output([5])}
        graph = nir.NIRGraph(chain, list(pairwise(chain)), type_check=False)
        nir.write(tmp_path / "my net.nir", graph)
        return tmp_path / "my net.nir"

    return written


def lif(decay, gain, threshold=1.0, reset="hard", current_decay=0):
    i, v, spikes = 0, 0, [False]
    for x in SPIKES:
        i = current_decay * i + gain * (x @ WEIGHT.T)
        v = decay * v + i - (reset == "delayed") * threshold * spikes[-1]
        spikes.append(v > threshold)
        v = np.where(spikes[-1], {"hard": 0, "soft": v - threshold, "delayed": v}[reset], v)
    return np.array(spikes[1:])


LEAKY = nir.LIF(ONES * 4e-3, ONES * 3, ONES * 0, ONES)
CUBA = nir.CubaLIF(ONES * 2, ONES * 4, ONES * 3, ONES * 0, ONES, w_in=ONES * 1.5)


@pytest.mark.parametrize(
    ("neurons", "settings", "expected"),
    [
        (nir.IF(ONES, ONES), {"library": "nir"}, lif(1, 1)),
        (nir.IF(ONES, ONES), {"reset": "soft", "comparison": "gt"}, lif(1, 1, reset="soft")),
        (nir.IF(ONES * 500, ONES), {"library": "nir", "dt": 1e-3}, lif(1, 0.5)),
        (nir.IF(ONES, np.arange(1, 6) / 2), {"library": "NIR"}, lif(1, 1, np.arange(1, 6) / 2)),
        (LEAKY, {"library": "nir", "dt": "0.001"}, lif(0.75, 0.75)),
        (
            LEAKY,
            {"dt": 1e-3, "reset": "delayed", "comparison": ">"},
            lif(0.75, 0.75, reset="delayed"),
        ),
        (CUBA, {"library": "nir", "dt": 1}, lif(0.75, 0.5625, current_decay=0.5)),
    ],
)
def test_neurons_follow_their_equations(write, neurons, settings, expected):
    assert_gives(write(neurons=neurons), SPIKES, expected, **settings)


@pytest.mark.parametrize(
    ("settings", "spikes"),
    [
        ({"library": "nir"}, [0, 0, 1, 0]),
        ({"library": "norse"}, [0, 0, 1, 0]),
        ({"library": "spikingjelly"}, [0, 1, 0, 1]),
        ({"library": "sinabs", "spikes": "single"}, [0, 1, 0, 1]),
        ({"reset": "hard", "comparison": "ge"}, [0, 1, 0, 1]),
    ],
)
def test_the_comparison_decides_a_tie(tmp_path, settings, spikes):
    chain = nir.Linear(np.full((1, 1), 0.5)), nir.IF(np.ones(1), np.ones(1))
    nir.write(path := tmp_path / "tie.nir", nir.NIRGraph.from_list(*chain))
    with Session(export(path, settings={"T": 4, **settings})) as session:
        assert session(np.ones((4, 1, 1))).ravel().tolist() == spikes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "does not state its neurons' time step, reset and comparison"),
        ({"dt": 1e-3, "reset": "hard"}, "--set dt=0.001 --set reset=hard --set comparison=gt"),
        ({"dt": 1e-3, "comparison": "gt"}, "library=snntorch"),
        ({"reset": "hard", "comparison": "gt"}, "dt=SECONDS"),
        ({"library": "nir"}, "does not state the time step.*library=nir --set dt=SECONDS"),
        ({"library": "norse"}, "(?s)two ways.*dt=1e-06.*dt=0.001.*dt=0.0001"),
        ({"library": "sinabs"}, "several spikes in a step.*--set spikes=single"),
        ({"library": "rockpool"}, "several spikes in a step"),
        ({"library": "snntorch", "reset": "soft"}, "reset_delay=False cannot be converted"),
        ({"library": "norse", "dt": 1e-3, "reset": "delayed"}, "takes reset=hard or soft"),
        ({"library": "norse", "norm_input": False}, "a setting of sinabs"),
        ({"library": "brian"}, "library is one of snntorch, sinabs"),
        ({"dt": "norse"}, "--set library=norse instead"),
        ({"library": "nir", "dt": -1}, "dt is a positive number"),
    ],
)
def test_nothing_about_the_neurons_is_guessed(write, settings, message):
    with pytest.raises(UserError, match=message):
        export(write(neurons=LEAKY), settings={"T": STEPS, **settings})


def test_every_command_in_the_refusal_works(write, cli):
    refusal = cli("export", write(neurons=nir.LIF(ONES * 4e-4, ONES * 4, ONES * 0, ONES)))
    filled = refusal.err.replace("T=N", "T=4").replace("SECONDS", "0.0001")
    commands = [shlex.split(line, comments=True) for line in filled.splitlines()[1:]]
    codes = [cli(*words[1:]).code for words in commands if words]
    assert (refusal.code, codes) == (2, [0] * 7)


@pytest.mark.parametrize("name", ["imported.nir", "student.nir", "student.net"])
def test_a_file_of_release_0_2_gives_its_bundles_spikes(name):
    recorded = np.load((FIXTURES / name).with_suffix(".npz"))
    bundle = read_bundle((FIXTURES / name).with_suffix(".eas.h5"))
    start = bundle.graph.spiking_layers[0].sources[0]
    with Session(bundle, watch=start) as session:
        session(recorded["bins"])
    x = session.spikes[start]
    _, found = run(export(FIXTURES / name), np.broadcast_to(x, (bundle.graph.steps, *x.shape[-4:])))
    for layer, spikes in zip(bundle.graph.spiking_layers, found, strict=True):
        np.testing.assert_array_equal(spikes, recorded[f"spikes/{layer.name}"], layer.name)


def test_our_own_file_takes_no_other_librarys_neurons():
    export(FIXTURES / "imported.nir", settings={"library": "nir"})
    with pytest.raises(UserError, match="eas-neuro wrote"):
        export(FIXTURES / "imported.nir", settings={"library": "snntorch"})


@pytest.mark.parametrize(("ending", "current_bias"), [(".nir", 0), (".nir", 1), (".net", 0)])
def test_groups_and_currents_come_back_with_the_same_spikes(tmp_path, ending, current_bias):
    bundle = export(separable(current_bias=current_bias), path := tmp_path / f"out{ending}")
    counts = random_counts(bundle)
    _, found = run(export(path), first_layer_input(bundle, counts))
    for ours, theirs in zip(run(bundle, counts)[1], found, strict=True):
        np.testing.assert_array_equal(theirs, ours)


def test_a_layer_that_8_bits_ruin_is_not_written(write, tmp_path):
    path = write(loud=nir.Scale(np.array([2, 2, 2, 2, -3e4])), neurons=nir.IF(ONES, ONES))
    with pytest.raises(UserError, match="At 8 bits, layer neurons gets"):
        export(path, tmp_path / "out.eas.h5", settings=SPECIFIED)
    assert not (tmp_path / "out.eas.h5").exists()


def test_a_current_based_integrator_gives_its_potential(write):
    readout = nir.CubaLI(ONES * 2, ONES * 4, ONES * 4, ONES * 0, ONES * 2)
    path = write(neurons=nir.IF(ONES, ONES), out=readout)
    with Session(export(path, settings=SPECIFIED | {"dt": 1}), watch="neurons") as session:
        y = session(SPIKES)
    expected = lfilter([1], [1, -0.75], lfilter([1], [1, -0.5], session.spikes["neurons"], 0), 0)
    assert expected.max() > 2
    np.testing.assert_allclose(y, expected, atol=0.02)


def test_a_nested_graph_lends_its_name_and_an_integrator_gives_its_potential(write):
    inner = nir.NIRGraph.from_list(nir.Scale(ONES * 2), nir.IF(ONES, ONES))
    path = write(block=inner, out=nir.LI(ONES * 2, ONES * 4, ONES * 0))
    with Session(export(path, settings=SPECIFIED | {"dt": 1}), watch="block.if") as session:
        y = session(SPIKES)
    spikes = session.spikes["block.if"]
    assert (spikes != lif(1, 2)).sum() <= 0.02 * spikes.sum()
    decays = np.tril(0.5 ** np.subtract.outer(range(STEPS), range(STEPS)))
    np.testing.assert_allclose(y, 2 * np.tensordot(decays, spikes, 1), atol=0.01)


def test_counts_get_headroom_that_costs_no_precision(write):
    path = write(neurons=nir.IF(ONES, ONES))
    plain, binary, real = (
        export(path, settings=SPECIFIED | more)
        for more in ({}, {"max_count": 1}, {"max_count": "none"})
    )
    assert plain.settings.max_count >= 16 and binary.settings.max_count == 1
    weights = (bundle.graph["neurons"].connections[0].weights for bundle in (plain, binary))
    np.testing.assert_array_equal(*weights)
    with Session(real) as session:
        assert (session(SPIKES / 2) != lif(1, 0.5)).mean() < 0.01


def test_the_command_to_paste_gives_the_missing_steps(write, cli):
    refusal = cli("export", write(neurons=nir.IF(ONES, ONES)), "--set", "library=nir")
    _, *arguments = shlex.split(refusal.err.split("Run: ")[1].replace("T=N", "T=4"))
    assert (refusal.code, cli(*arguments).code) == (2, 0)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (nir.Delay(ONES), r"odd \(Delay\) cannot be converted.*Conv2d"),
        (nir.CubaLIF(ONES, ONES, ONES, ONES, ONES), r"odd \(CubaLIF\).*v_leak is not 0"),
        (nir.IF(ONES, ONES, ONES / 2), r"odd \(IF\).*v_reset is not 0"),
        (nir.IF(np.ones(4), np.ones(4)), r"odd \(IF\).* \[4\] neurons, and its input is \[5, "),
        (nir.IF(ONES, -ONES), "v_threshold is not positive"),
        (nir.IF(ONES, ONES * np.nan), "NaN"),
        (nir.LIF(ONES, ONES, ONES, ONES), "v_leak is not 0"),
        (nir.LIF(np.arange(2.0, 7), ONES, ONES * 0, ONES), "tau differs"),
        (nir.LIF(ONES / 2, ONES, ONES * 0, ONES), "under one step"),
        (nir.Conv2d((1, 1), np.ones((5, 1, 1, 1)), 1, 0, 2, 5, ONES), "dilation is"),
        (nir.Linear(np.ones((5, 7))), "odd has weights of shape"),
        (nir.Scale(ONES), "no neurons"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(write, node, message):
    with pytest.raises(UserError, match=message):
        export(write(odd=node), settings=SPECIFIED | {"dt": 1})


def test_a_file_given_as_a_model_is_sent_to_export(write, cli):
    result = cli("fit", "-m", write(neurons=nir.IF(ONES, ONES)))
    assert result.code == 2 and "eas-neuro export" in " ".join(result.err.split())


def test_what_a_failed_write_leaves_is_called_incomplete(write, tmp_path):
    with pytest.raises(TypeError):
        write(conv=nir.Conv2d(None, np.ones((5, 5, 1, 1)), 1, 0, 1, 1, ONES))
    with pytest.raises(UserError, match=r"is incomplete.*infer_types"):
        export(tmp_path / "my net.nir", settings=SPECIFIED)
