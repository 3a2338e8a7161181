import gc
import multiprocessing
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from float_graphs import CLASSES, STEPS, bundle_of, classifier, counts
from small_networks import SENSOR, poisson_bins, random_events

from eas_neuro import Detector, Session, UserError, as_windows, inspect
from eas_neuro.backends import lava_installed
from eas_neuro.events import Recording
from eas_neuro.exporters.description import describe
from eas_neuro.graph.interpreter import Interpreter

needs_lava = pytest.mark.skipif(not lava_installed(), reason="needs Lava, and so Python 3.10")
BACKENDS = ["cpu", pytest.param("sim", marks=needs_lava)]


@pytest.fixture(scope="module")
def bundle():
    return bundle_of(classifier())


def test_arrays_have_the_source_networks_axes(bundle):
    x = counts(7)
    with Session(bundle, watch="*") as session:
        y = session(x)
    assert y.shape == (7, CLASSES) and y.dtype == np.float32
    assert {name: s.shape for name, s in session.spikes.items()} == {
        "features.2": (STEPS, 7, 8, 6, 9),
        "dense": (STEPS, 7, 12),
    }
    floats = Interpreter(classifier(), ["features.2"])
    expected = [floats({"input": x[:, n].astype(np.float32)})["features.2"] for n in range(7)]
    expected = np.transpose(expected, (1, 0, 4, 2, 3))
    assert (expected != session.spikes["features.2"]).sum() < 0.02 * expected.sum()
    readout, rates = classifier()["readout"].connection, session.spikes["dense"].mean(0)
    assert rates.any()
    np.testing.assert_allclose(y, rates @ readout.weights[:, 0, 0].T + readout.bias, atol=1e-5)


def test_several_outputs_come_as_a_tuple():
    with Session(bundle_of(classifier(outputs=("scores", "dense"))), watch="dense") as session:
        scores, spikes = session(counts(2))
    assert scores.shape == (2, CLASSES) and spikes.any()
    np.testing.assert_array_equal(spikes, session.spikes["dense"])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (counts(2)[:3], r"\[T, N, C, H, W\] = \[4, N, 2, 6, 9\]"),
        (counts(0), "N at least 1"),
        (counts(2) * 2, "whole numbers from 0 to 3"),
        (counts(2) / 2, "whole numbers from 0 to 3"),
        (counts(2) * np.nan, "NaN"),
        (counts(2).astype(str), "must be numbers"),
    ],
)
def test_input_that_would_be_changed_is_refused(bundle, x, message):
    with Session(bundle) as session, pytest.raises(UserError, match=message):
        session(x)


@pytest.mark.parametrize("file", ["model.eas.h5", "checkpoint.pt"])
def test_a_detector_takes_bins_and_short_names(small, file):
    with Session(small / file, watch=["dark3.0", "*.dark5.1.conv?"]) as session:
        bins = np.stack([poisson_bins(session.model.settings, seed) for seed in range(2)], 1)
        assert session(bins).shape == (2, 126, 7)
    prefix = "backbone.backbone."
    assert list(session.spikes) == [
        prefix + n for n in ("dark3.0", "dark5.1.conv1", "dark5.1.conv2")
    ]
    assert session.spikes[prefix + "dark3.0"].shape == (3, 2, 32, 8, 12)
    with pytest.raises(UserError, match="no layer 'dark9"):
        Session(small / file, watch="dark9*")


def test_a_checkpoint_runs_without_being_quantized(small, monkeypatch):
    monkeypatch.setattr("eas_neuro.compiler.pipeline.quantize", None)
    with Detector(small / "checkpoint.pt", watch="*") as detector:
        assert len(detector.run(small / "clip_td.dat"))


def frames_of(detector, seed):
    recording = Recording.from_events("events", random_events(seed, 0.5), SENSOR)
    return recording.frames(detector.model.settings, 50)


def boxes_of(results):
    return [result.boxes.tobytes() for result in results]


@pytest.mark.parametrize("backend", BACKENDS)
def test_streams_and_threads_get_their_own_boxes(small, backend):
    with Detector(small / "model.eas.h5", backend, threads=2) as detector:

        def stream(seed):
            return detector.process(frames_of(detector, seed))

        alone = [boxes_of(stream(seed)) for seed in (1, 2)]
        assert len(set(alone[0]) - set(alone[1])) > 5
        left, right = zip(*zip(stream(1), stream(2), strict=True), strict=True)
        assert [boxes_of(left), boxes_of(right)] == alone
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(lambda seed: boxes_of(stream(seed)), (1, 2))) == alone


@pytest.mark.parametrize(
    ("file", "backend"),
    [
        ("model.eas.h5", "cpu"),
        ("checkpoint.pt", "cpu"),
        pytest.param("model.eas.h5", "sim", marks=needs_lava),
    ],
)
def test_a_forked_child_and_its_parent_both_go_on(small, file, backend):
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()
    with Detector(small / file, backend, threads=2) as detector:
        expected = detector.run(small / "clip_td.dat")

        def child():
            with detector:
                theirs.send(len(detector.run(small / "clip_td.dat")))

        (process := fork.Process(target=child)).start()
        try:
            assert ours.poll(120) and ours.recv() == len(expected) > 0
            process.join(60)
        finally:
            process.kill()
        np.testing.assert_array_equal(detector.run(small / "clip_td.dat"), expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_use_after_close_is_named(small, threads):
    with Detector(small / "model.eas.h5", sensor=SENSOR, threads=threads) as detector:
        next(started := detector.process(frames_of(detector, 0)))
    for use in (detector.finish, lambda: detector.feed(random_events()), lambda: list(started)):
        with pytest.raises(UserError, match="has been closed"):
            use()


def test_old_frames_are_let_go(small):
    with Detector(small / "model.eas.h5", threads=1) as detector:
        results = detector.process(frames_of(detector, 0))
        seen = [weakref.ref(next(results).frame) for _ in range(10)]
        gc.collect()
        assert sum(frame() is not None for frame in seen) <= 2


def test_a_live_stream_drops_bad_events_and_closes_windows_on_the_clock(small):
    events = random_events(seconds=0.12)
    with Detector(small / "model.eas.h5", sensor=SENSOR) as detector:
        expected = np.concatenate([detector.feed(events), detector.finish()])
        off_sensor = events[-1:].copy()
        off_sensor["x"] = SENSOR.width
        found = [detector.feed(chunk) for chunk in (events, events[:1], off_sensor)]
        found.append(detector.advance(150_000))
        assert (detector.dropped.late, detector.dropped.off_sensor) == (1, 1)
        assert not len(detector.finish()) and not len(detector.finish())
        assert (detector.dropped.late, detector.dropped.off_sensor) == (1, 1)
        detector.feed(events[:1])
        assert not any(detector.dropped)
    assert expected["t"].max() == 150_000
    np.testing.assert_array_equal(np.concatenate(found), expected)


def test_feed_takes_the_sensor_that_the_model_was_trained_for(small):
    def boxes(**options):
        with Detector(small / "model.eas.h5", **options) as detector:
            return np.concatenate([detector.feed(random_events(seconds=0.12)), detector.finish()])

    expected = boxes(sensor=SENSOR)
    assert len(expected)
    np.testing.assert_array_equal(boxes(settings={"sensor": str(SENSOR)}), expected)


def test_each_thread_reads_the_spikes_of_its_own_call(bundle):
    x, both_ran = counts(2), threading.Barrier(2)

    def call(index):
        session(x[:, [index]])
        both_ran.wait()
        return session.spikes["features.2"]

    with Session(bundle, watch="features.2") as session, ThreadPoolExecutor(2) as pool:
        first, second = pool.map(call, range(2))
        session(x)
        assert first.any() and (first != second).any()
        np.testing.assert_array_equal(np.hstack([first, second]), session.spikes["features.2"])


def test_a_detectors_axes_are_named_where_the_shape_does_not_show_them(small):
    with Session(small / "model.eas.h5") as session:
        model = session.model
        batch = np.stack([poisson_bins(model.input, seed) for seed in range(model.input.Tm)])
        each = np.concatenate([session(window[:, None]) for window in batch])
        with pytest.raises(UserError, match='axes="NTCHW"'):
            session(batch)
        with pytest.raises(UserError, match='axes="NTCHW"'):
            session(batch[:2])
        with pytest.raises(UserError, match="letters of TNCHW"):
            session(batch, axes="NCHW")
        np.testing.assert_array_equal(session(batch, axes="NTCHW"), each)
        np.testing.assert_array_equal(session(batch.swapaxes(0, 1), "tnchw"), each)
        assert (session(batch, axes="TNCHW") != each).any()
    with pytest.raises(UserError, match="as_windows"):
        inspect(model, batch)
    assert inspect(model, as_windows(model, batch, "NTCHW")).windows == len(batch)


def test_calls_that_take_events_take_a_tensor_too(bundle):
    import torch

    assert inspect(bundle, torch.tensor(counts(2))).windows == 2
    with pytest.raises(UserError, match="not list"):
        inspect(bundle, [1, 2])


def test_an_export_says_that_an_unrecorded_window_was_assumed(bundle):
    assert describe(bundle)["assumed"] == ["window"]
    assert describe(bundle.with_settings({"window": -50}))["assumed"] == []
