import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from small_networks import SENSOR, compiled, random_events

from eas_neuro import export
from eas_neuro.display import number
from eas_neuro.events import Recording
from eas_neuro.models import configure
from eas_neuro.report.diagram import modules
from eas_neuro.report.observing import observe
from eas_neuro.report.page import make_report
from eas_neuro.report.sampling import SamplerStatistics
from eas_neuro.runtime.demo import DEMO_STUDENT
from eas_neuro.runtime.models import open_model
from eas_neuro.targets.loihi2.fit import fit

FILE_NAME = '<img src="x">{{ 7 * 7 }}&amp;.dat'
CLASS_NAMES = ("</td><script>document.title = 1</script>", "<b>$\\frac$</b>")


@pytest.fixture(scope="module")
def report(small, tmp_path_factory):
    model = open_model(small / "model.eas.h5", {"class_names": CLASS_NAMES})
    path = tmp_path_factory.mktemp("report") / "page.html"
    recording = Recording.from_events(FILE_NAME, random_events(), SENSOR)
    (made := make_report(model, recording, synthetic=True, threads=1)).save(path)
    return path, model, made.profile


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


@pytest.mark.parametrize("width", [1280, 360])
def test_a_browser_shows_it_with_no_error_and_no_request(browser, report, width):
    path, model, profile = report
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(path.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []
    assert page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#verdict").bounding_box()["height"] < 780
    assert page.locator("details[open]").count() == 0
    verdict = page.inner_text("#verdict")
    assert FILE_NAME in verdict and FILE_NAME in page.title() and "synthetic" in verdict
    assert "fits Kapoho Point, on 1 chip" in page.inner_text("h1")
    assert f"{fit(model.graph).cores} cores" in verdict and "eas-neuro verify" in verdict
    assert f"{number(profile.chip.latency_ms)} ms" in verdict
    paper, memory = (profile.estimates[name].ratio for name in ("paper", "int8-memory"))
    assert f"{paper:.2f} times its ANN baseline by ACs and MACs, or {memory:.2f} with" in verdict
    assert "200 ms" in verdict and "The window dominates" in verdict

    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    tables = "[...document.querySelectorAll('.scroll')]"
    scrolling = f"{tables}.filter(x => x.scrollWidth > x.clientWidth + 1).map(x => x.innerText)"
    assert page.evaluate(scrolling) == []
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(drawn) == 6 + 5 and all(drawn)
    assert ",".join(CLASS_NAMES) in page.inner_text("#settings")
    assert page.locator("#settings tbody tr").count() == len(model.stated_settings)
    assert page.locator("#layers tbody td:first-child").count() == len(profile.layers)
    charts = page.locator("#energy .chart").all()
    for chart, estimate in zip(charts, profile.estimates.values(), strict=True):
        end = float(chart.locator(".axis span").last.inner_text())
        full = chart.locator(".axis").bounding_box()["width"]
        read_off = [end * bar.bounding_box()["width"] / full for bar in chart.locator("i").all()]
        assert read_off == pytest.approx(
            [estimate.energy_mj.mean, estimate.ann_energy_mj], rel=0.02
        )


def test_firing_times_and_intervals():
    by_neuron = np.array([[1, 1, 0, 1], [0, 0, 0, 1], [0, 0, 0, 0]], np.uint8)
    tally = SamplerStatistics(bins=4)
    tally.add(by_neuron.T.reshape(4, 1, 3, 1), windows=2)
    assert tally.times.tolist() == [2, 2, 0, 4]
    assert tally.intervals.tolist() == [4, 2, 0, 2]
    assert (tally.silent_neurons, tally.neurons) == (2, 6)


def test_the_diagram_marks_devices_and_skips():
    settings = configure(width=0.125, input_size=(64, 96), use_spike="full_spike_v2")
    column = modules(*compiled(settings))
    by_name = {module.name: module for module in column}
    on_host = [module.name for module in column if module.device == "host"]
    predictors = [f"predictors {level}" for level in range(3)]
    assert on_host == ["input", "sampler", "stem", "dark2.0", *predictors]
    assert {column[row].name for row in by_name["C3_p4"].sources} == {"lateral_conv0", "dark4.1"}
    assert [column[row].name for row in by_name["head 0"].sources] == ["C3_p3"]
    assert by_name["predictors 2"].shape == (2, 3, 7)


def test_no_two_modules_of_a_chain_share_a_name():
    student = export(DEMO_STUDENT)
    names = [module.name for module in modules(student.graph, student.host)]
    assert "lateral 0" in names and len(set(names)) == len(names)


def test_snapshots_are_spread_out_and_pass_over_silence(small):
    model, events = open_model(small / "model.eas.h5"), random_events(seconds=1.2, rate=20_000)

    def snapshots(frames):
        return observe(model, frames, len(frames), "cpu", "paper", 1).snapshots

    frames = list(Recording.from_events("even", events, SENSOR).frames(model.settings))
    assert [each.frame.time // 1000 for each in snapshots(frames)] == [
        150,
        350,
        550,
        750,
        950,
        1150,
    ]
    events["t"][len(events) // 2 :] += 20_000_000
    frames = list(Recording.from_events("gap", events, SENSOR).frames(model.settings))
    assert all(each.counts.any() for each in snapshots(frames))
    (only,) = snapshots([frame for frame in frames if frame.silent])
    assert not only.counts.any()


def test_the_command_refuses_before_it_runs(cli, small):
    Path("notes.txt").write_text("mine")
    for arguments, cause in (
        (("-o", "notes.txt"), "ends in .html"),
        (("--board", "kapoho"), "Did you mean 'kapoho-point'"),
    ):
        result = cli("report", "-m", small / "model.eas.h5", *arguments)
        assert result.code == 2 and cause in result.err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
