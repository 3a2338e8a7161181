import json

from eas_neuro import read_bundle


def test_every_row_is_trained_exported_and_scored(cli, shapes, tmp_path):
    small = "--set width=0.0625 --set input_size=64x64 --set validations=1 --set bfloat16=false"
    result = cli("ablate", shapes, "--steps", 1, "--seeds", 2, "--json", *small.split())
    assert result.code == 0, result.err
    report = json.loads(result.out)
    assert report["split"] == "val" and report["map_std"] >= 0
    assert [row["seed"] for row in report["rows"] if row["paper_gen1"] == 0.409] == [0, 1]
    settings = {read_bundle(path).settings for path in tmp_path.glob("ablation/*/model.eas.h5")}
    assert len(report["rows"]) == len(settings) + 1 == 12
