import numpy as np
import pytest

from eas_neuro import export
from eas_neuro.events import EVENT, Sensor, write_dat
from eas_neuro.runtime.demo import DEMO_CHECKPOINT


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    path = tmp_path_factory.mktemp("teacher") / "teacher.eas.h5"
    export(DEMO_CHECKPOINT, path)
    return path


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """Class folders of 30 ms samples, each of a bar that lies across or down."""
    data, random = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    for split, count in (("bars_train", 30), ("bars_test", 10)):
        for name, (along, other) in {"across": "xy", "down": "yx"}.items():
            (folder := data / split / name).mkdir(parents=True)
            for number in range(count):
                events = np.zeros(400, EVENT)
                events["t"], events["p"] = np.linspace(0, 29_900, 400), random.integers(2, size=400)
                events[along] = random.integers(32, size=400)
                events[other] = random.integers(4, 24) + random.integers(4, size=400)
                write_dat(folder / f"{number}.dat", events, Sensor(32, 32))
    return data
