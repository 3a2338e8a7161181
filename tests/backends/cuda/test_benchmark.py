import runpy
from pathlib import Path


def test_the_benchmark_runs_to_its_end_at_a_toy_size(shared, capsys, monkeypatch):
    monkeypatch.syspath_prepend(shared / "reference")
    monkeypatch.syspath_prepend(benchmarks := Path(__file__).parents[3] / "benchmarks")
    main = runpy.run_path(str(benchmarks / "gpu.py"))["main"]
    code = main(["--toy", "--reference", str(shared / "reference")])
    printed = capsys.readouterr().out
    rows = {line[:44].strip(): line[44:] for line in printed.splitlines()}
    for measure in ("every layer is exact", "evaluate: boxes per window"):
        assert rows[measure].endswith(": met")
    for ratio in (
        "batch 1: times as fast",
        "step: times as fast",
        "train: share of the bare step's",
    ):
        assert "at least" in rows[ratio]
    assert "at least" in rows["evaluate: windows per second"]
    assert code == ("MISSED" in printed)
