from dataclasses import dataclass

import numpy as np
import pytest

from eas_neuro.events import BOX, Frame, Sensor
from eas_neuro.models import configure
from eas_neuro.optimization.sizing import Sizing
from eas_neuro.training.energy_controller import EnergyBudget


@dataclass
class Scene:
    """A split of one window, with noise and one square object."""

    sensor: Sensor
    side: int

    def spread(self, count):
        return [0]

    def frame(self, index, settings):
        counts = np.random.default_rng(0).poisson(0.05, (4, 2, *self.sensor[::-1]))
        labels = np.zeros(1, BOX)
        labels["w"] = labels["h"] = self.side
        return Frame(0, self.sensor, settings, None, labels, lambda: counts.astype(np.float32))


def choose(sensor, side=20, board="oheo-gulch", mj=100, binding=True, **given):
    scene = Scene(Sensor(*sensor), side)
    steering = EnergyBudget({"int8-memory": mj}, [scene.frame(0, configure())], binding)
    layers = {"--set": given, "preset": {"architecture": "chain"}}
    return Sizing(layers, board, steering).choose(scene)


def test_gen1s_sensor_fits_one_chip_and_more_chips_buy_width():
    one, eight = choose((304, 240)), choose((304, 240), board="kapoho-point")
    assert (one.settings.input_size, eight.settings.input_size) == ((256, 288), (256, 320))
    assert one.fit.chips == 1 < eight.fit.chips and one.fit.readout_cores > 0
    assert sum(one.settings.channels) < sum(eight.settings.channels)


def test_large_objects_or_a_large_sensor_shrink_the_input():
    assert choose((304, 240), side=60).settings.input_size == (128, 128)
    large = choose((640, 480))
    assert large.fit.fits and 256 <= large.settings.input_size[1] <= 320


def test_a_budget_narrows_the_student_and_a_default_one_gives_way():
    free, tight = choose((128, 96)), choose((128, 96), mj=0.03)
    assert tight.settings.head_channels < free.settings.head_channels
    assert tight.steering.budgets == {"int8-memory": 0.03}
    eased = choose((128, 96), mj=0.001, binding=False)
    assert eased.settings.input_size == (96, 128) and eased.settings.head_channels == 16
    assert 0.005 < eased.steering.budgets["int8-memory"] < 0.03


@pytest.mark.parametrize("given", [{"head_channels": 12}, {"input_size": (64, 96), "T": 4}])
def test_what_is_set_outranks_the_sizing(given):
    assert choose((128, 96), **given).settings.model_dump(include=set(given)) == given
