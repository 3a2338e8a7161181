"""Every command on a network that is no detector."""

import json

import numpy as np
import pytest
from float_graphs import CLASSES, STEPS, bundle_of, classifier, counts
from small_networks import random_events

from eas_neuro import Session
from eas_neuro.bundle import write_bundle
from eas_neuro.events import Sensor, write_dat


@pytest.fixture
def here(cli, tmp_path):
    def put(graph, **settings):
        write_bundle(bundle := bundle_of(graph, **settings), tmp_path / "net.eas.h5")
        return bundle

    return put


def test_run_writes_each_windows_output_for_an_array(cli, here):
    bundle = here(classifier(3, ("scores", "dense")))
    np.save("x.npy", x := counts(6, 3))
    assert cli("run", "x.npy", "-o", "y.npy").code == 0
    with Session(bundle) as session:
        scores, spikes = session(x)
    assert spikes.any()
    np.testing.assert_array_equal(np.load("y.npy")["output0"], scores)
    np.testing.assert_array_equal(np.load("y.npy")["output1"], spikes.swapaxes(0, 1))


def test_run_bins_events_evenly_over_the_window(cli, here):
    bundle, events = here(classifier(), window=-100), random_events(0, 0.2, 1200, Sensor(9, 6))
    write_dat("clip_td.dat", events, Sensor(9, 6))
    done = cli("run", "clip_td.dat", "--every", 100, "-o", "y.npy")
    assert done.code == 0 and "Assumed" not in done.err
    x, (window, offset) = np.zeros((STEPS, 2, 2, 6, 9)), np.divmod(events["t"], 100_000)
    np.add.at(x, (offset // 25_000, window, events["p"], events["y"], events["x"]), 1)
    with Session(bundle) as session:
        expected = session(x)
    assert expected.shape == (2, CLASSES) and (expected[0] != expected[1]).any()
    np.testing.assert_array_equal(np.load("y.npy"), expected)


def test_an_assumed_window_and_clipped_counts_are_named(cli, here):
    here(classifier())
    write_dat("clip_td.dat", random_events(0, 0.2, 20_000, Sensor(9, 6)), Sensor(9, 6))
    notices = cli("run", "clip_td.dat").err
    assert notices.count("window=-200") == notices.count("max_count=N") == 1


@pytest.mark.parametrize("channels", [2, 3])
def test_the_measuring_commands_take_it(cli, here, channels, tmp_path):
    here(classifier(channels))
    energy = json.loads(cli("profile-energy", "--json").out)
    assert energy["stages"]["backbone"]["ac"] > 0 and energy["stages"]["head"]["mac"] == 0
    assert json.loads(cli("verify", "--backend", "cpu", "--json").out)["spikes"] > 0
    assert json.loads(cli("fit", "--json").out)["fits"]
    assert cli("profile-energy", "--layers").code == cli("report").code == 0
    assert "features.2" in (tmp_path / "report.html").read_text()
    described = cli("info", "net.eas.h5", "-v").out
    assert "max_count" in described and "embedding" not in described


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "clip_td.dat"], "Give it a .npy file of [T, N, C, H, W]"),
        (["run", "wrong.npy"], "wrong.npy: The input must be"),
        (["run", "-o", "y.csv"], "must end in .npy"),
        (["run", "--video", "y.gif"], "arrays, not boxes"),
        (["run", "--set", "Tm=2"], "compiled into the bundle"),
    ],
)
def test_what_it_cannot_do_is_refused(cli, here, arguments, message):
    here(classifier(3))
    write_dat("clip_td.dat", random_events(0, 0.2, 1200, Sensor(9, 6)), Sensor(9, 6))
    np.save("wrong.npy", counts(2))
    done = cli(*arguments)
    assert done.code == 2 and message in done.err
