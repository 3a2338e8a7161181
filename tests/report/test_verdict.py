import html
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from float_graphs import bundle_of, classifier
from thirds import thirds

import eas_neuro
from eas_neuro.bundle import LayerLoss, write_bundle
from eas_neuro.events import open_split
from eas_neuro.report.page import make_report
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, DEMO_CLIP, DEMO_FOLDER


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The demo's bundles at 8 and 2 bits, and a split of six of its windows."""
    folder = tmp_path_factory.mktemp("models")
    for bits in (8, 2):
        eas_neuro.export(DEMO_CHECKPOINT, folder / f"{bits}.eas.h5", bits=bits)
    split = open_split(DEMO_FOLDER)
    return folder / "8.eas.h5", folder / "2.eas.h5", split.subset(split.spread(6))


@pytest.fixture(autouse=True)
def no_sampler_plots(monkeypatch):
    """They take most of a page's time, and test_page.py looks at them."""
    for plot in ("pixel_map", "histogram"):
        monkeypatch.setattr(f"eas_neuro.report.plots.{plot}", lambda *_, **__: b"")


def words(path="report.html"):
    page = Path(path).read_text(encoding="utf-8")
    verdict = page[page.index("<header") : page.index("</header>")]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", verdict)).split())


def test_accuracy_is_evaluates_beside_float_and_the_baseline(models, tmp_path):
    fine, coarse, split = models
    (own := fine.with_name("own.toml")).write_text('title = "Own"\nextends = "int8"')
    report = make_report(coarse, split, baseline=fine, checkpoint=DEMO_CHECKPOINT, prices=str(own))
    before, after, in_float = (
        eas_neuro.evaluate(each, split).map for each in (fine, coarse, DEMO_CHECKPOINT)
    )
    assert [each.accuracy.scores.map for each in report.models] == [before, after]
    assert report.models[1].in_float.scores.map == in_float > after + 0.05
    report.save(path := tmp_path / "page.html")
    lost = round(before, 3) - round(after, 3)
    assert f"{lost:.3f} below 8.eas.h5" in words(path) and "but loses" in words(path)
    assert re.search(r"--init \S*checkpoint.pth --bits 2", words(path))

    page = path.read_text(encoding="utf-8")
    shown = [shot.frame for shot in report.models[1].seen.snapshots[::2]]
    assert page.count('<div class="label"') == 2 * sum(len(frame.labels) for frame in shown) > 0
    assert page.count('<div class="detection') > 0
    assert str(fine.parent) not in page and str(DEMO_FOLDER) not in page


def test_without_labels_it_counts_what_compare_does(cli, models):
    fine, coarse, _ = models
    done = cli("report", DEMO_CLIP, "-m", fine, "-m", coarse, "--every", 500)
    found = eas_neuro.compare(fine, coarse, DEMO_CLIP, every=500)
    assert found.lost and found.same
    expected = f"It has {found.same} of the {found.same + found.lost} detections of 8.eas.h5."
    assert expected in done.out and expected in words() and "no labels" in words()


def test_the_next_command_runs(cli, small):
    shutil.copy(small / "checkpoint.pt", "my model.pt")
    command = cli("report", "-m", "my model.pt", "--every", 500).out.rpartition("Next: ")[2]
    assert cli(*shlex.split(command)[1:]).code == 0 and Path("my model.eas.h5").exists()


@pytest.mark.parametrize(
    ("chip", "headline", "reason"),
    [
        ("cores = 2\nsynapse_words_per_core = 16000", "does not fit board", "the board has 8"),
        ("cores = 120\nsynapse_words_per_core = 1", "cannot run on chip as it is", "synapse words"),
    ],
)
def test_a_model_that_the_board_cannot_take(cli, small, chip, headline, reason):
    Path("chip.toml").write_text(f"neurons_per_core = 8192\n{chip}")
    Path("board.toml").write_text(f'chips = {8 if "= 2" in chip else 9999}\nchip = "chip.toml"')
    command = "report", "-m", small / "model.eas.h5", "--board", "board.toml", "--every", 500
    assert cli(*command).out.startswith(f"model.eas.h5 {headline}")
    assert reason in words() and "optimize model.eas.h5 DATA -o run --board board.toml" in words()


def test_an_overflow_is_not_called_a_fit(cli, small, monkeypatch):
    monkeypatch.setattr("eas_neuro.targets.loihi2.fit.overflows", lambda _: ["a adds up too far."])
    assert (
        "cannot run on Loihi 2" in cli("report", "-m", small / "model.eas.h5", "--every", 500).out
    )
    assert "a adds up too far. Export the model again" in words()


def test_an_imported_network_has_no_accuracy_and_no_boxes(cli):
    write_bundle(bundle_of(classifier(3)), "net.eas.h5")
    (facts,) = json.loads(cli("report", "--json").out)["models"]
    assert facts["map"] is None and facts["fits"] and facts["latency_ms"] > 0
    assert "Not scored It gives arrays, not boxes or classes." in words()
    assert 'id="detections"' not in Path("report.html").read_text(encoding="utf-8")


def test_labels_of_other_classes_leave_the_rest_standing(small, models):
    report = make_report(small / "model.eas.h5", models[2])
    assert re.search("Not scored +demo has 3 classes, and the model 2", repr(report))


def test_two_models_of_one_name_are_told_apart(small):
    bundle = eas_neuro.read_bundle(small / "model.eas.h5")
    report = make_report(bundle, baseline=replace(bundle), every_ms=1000)
    assert [each.name for each in report.models] == ["checkpoint.pt (A)", "checkpoint.pt (B)"]


def test_models_that_cannot_go_together_are_refused(cli, small, models):
    model = small / "model.eas.h5"
    write_bundle(bundle_of(classifier(3)), "net.eas.h5")
    for arguments, cause in (
        (("-m", models[0]), "different classes"),
        (("-m", "net.eas.h5"), "cannot take the same windows"),
        (("-m", model, "-m", model), "one model or two"),
        (("--checkpoint", DEMO_CHECKPOINT), "is not the checkpoint"),
    ):
        done = cli("report", "-m", model, *arguments)
        assert done.code == 2 and cause in done.err
    assert not Path("report.html").exists()


def test_a_model_that_finds_nothing_gets_no_good_headline(models, tmp_path):
    fine, _, split = models
    blind = eas_neuro.read_bundle(fine).with_settings({"test_conf": 1})
    report = make_report(blind, split, baseline=blind)
    assert "but scores only mAP 0.000" in report.summary().splitlines()[0]
    report.save(path := tmp_path / "page.html")
    headline = re.search("<h1>.*</h1>", path.read_text(encoding="utf-8"))[0]
    assert '"bad"' in headline and '"good"' not in headline


def test_a_measured_loss_is_shown_wherever_the_bundle_is_judged(cli):
    loss = LayerLoss("out", 0.25, "At 8 bits, layer out gets 25% of its spikes wrong.")
    write_bundle(thirds(losses=[loss]), "net.eas.h5")
    for command in (("info", "net.eas.h5"), ("verify", "--backend", "cpu"), ("report",)):
        assert loss.description in cli(*command).out
    assert loss.description in words() and "but quantization changes 25%" in words()


def test_energy_and_latency_tell_one_story(cli, small):
    arguments = "-m", small / "model.eas.h5", "--every", 500
    report, profile = (cli(command, *arguments).out for command in ("report", "profile-energy"))
    shared = set(report.splitlines()) & set(profile.splitlines())
    for start in ("Counting ACs and MACs alone", "With memory", "Each window spans 200 ms"):
        assert any(line.startswith(start) for line in shared), start
    assert "500 ms The period dominates" in words()
