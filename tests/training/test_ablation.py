import json

from eas_neuro import read_bundle
from eas_neuro.training.ablation import plan_trials


def test_every_row_is_trained_exported_and_scored(cli, shapes, tmp_path):
    small = "--set width=0.0625 --set input_size=64x64 --set validations=1 --set bfloat16=false"
    result = cli("ablate", shapes, "--steps", 1, "--seeds", 2, "--json", *small.split())
    assert result.code == 0, result.err
    report = json.loads(result.out)
    assert report["split"] == "val" and report["map_std"] >= 0
    assert [row["seed"] for row in report["rows"] if row["paper_gen1"] == 0.409] == [0, 1]
    settings = {read_bundle(path).settings for path in tmp_path.glob("ablation/*/model.eas.h5")}
    assert len(report["rows"]) == len(settings) + 1 == 12


def test_chosen_methods_each_get_every_seed(shapes, tmp_path):
    trials = plan_trials(shapes, tmp_path, "tiny", {}, 2, {}, ["event count", "arsnn-rpd-sat"])
    assert [(x.plan.config.embedding, x.plan.recipe.seed) for x in trials] == [
        (embedding, seed) for embedding in ("count", "arsnn") for seed in (0, 1)
    ]
