import numpy as np
import pytest
from event_files import SENSOR, make_events, write_gen1

from eas_neuro import Detector, read_bundle
from eas_neuro.events import Recording


@pytest.fixture(scope="session")
def bundle(small):
    return read_bundle(small / "model.eas.h5")


@pytest.fixture(scope="session")
def scenes(bundle, tmp_path_factory):
    """Six recordings of eight windows, labelled with some of the small network's own boxes."""
    folder = tmp_path_factory.mktemp("scenes")
    with Detector(bundle, threads=1) as detector:
        for index in range(6):
            events = make_events(20_000, seed=index, span=400_000)
            frames = Recording.from_events("", events, SENSOR).frames(bundle.settings)
            boxes = (result.boxes for result in detector.process(frames))
            inside = [
                each[(abs(each["x"] - 40) < 40) & (abs(each["y"] - 25) < 25)][::2] for each in boxes
            ]
            write_gen1(folder, np.concatenate(inside), events, name=str(index))
    return folder
