import pytest

from eas_neuro.energy.verdict import Latency, energy_verdict

ENERGY = {"paper": 1.0, "int8": 0.1, "int8-memory": 3.0, "own/mine.toml": 8.0}
ANN = dict.fromkeys(ENERGY, 2.0)


def test_every_verdict_leads_with_the_same_pair():
    pair = energy_verdict(ENERGY, ANN)
    assert len(pair) == 2 and energy_verdict(ENERGY, ANN, "int8-memory") == pair
    assert "(paper)" in pair[0] and "1.00 mJ per window, 0.50 times" in pair[0]
    assert "(int8-memory)" in pair[1] and "1.50 times as much as the ANN baseline (2.00" in pair[1]
    *leading, own = energy_verdict(ENERGY, ANN, "own/mine.toml")
    assert leading == pair and "(mine.toml)" in own and "4.00 times" in own


@pytest.mark.parametrize(
    ("times", "dominant"),
    [((200, 50, 0.9), "window"), ((10, 50, None), "period"), ((None, 1, 2.5), "chip")],
)
def test_the_longest_time_dominates_the_latency(times, dominant):
    stated, verdict = Latency(*times).verdict()
    assert verdict.startswith(f"The {dominant} dominates")
    assert all(f" {ms}" in stated for ms in times if ms)


def test_one_time_alone_dominates_nothing():
    assert Latency(100, None, None).verdict() == ["Each window spans 100 ms."]
    assert Latency(None, None, None).verdict() == []
