import json

import pytest

from eas_neuro import export
from eas_neuro.evaluation import evaluate


def test_float_and_quantized_map(reference_run, digits):
    expected = json.loads((reference_run / "expected.json").read_text())
    checkpoint, split = reference_run / "best_ckpt.pth", digits / "test"

    result = evaluate(checkpoint, split)
    assert (result.protocol.name, result.windows) == ("coco", 300)
    assert result.map == pytest.approx(expected["map"], abs=0.005)
    assert result.map50 == pytest.approx(expected["map50"], abs=0.005)
    for bits, allowed in ((8, 0.02), (4, 0.04)):
        assert evaluate(export(checkpoint, bits=bits), split).map >= result.map - allowed, bits
