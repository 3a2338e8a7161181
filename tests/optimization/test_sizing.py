from dataclasses import dataclass

import numpy as np
import pytest

from eas_neuro.events import BOX, Frame, Sensor
from eas_neuro.models import configure
from eas_neuro.optimization.sizing import Sizing
from eas_neuro.optimization.student_recipe import recipe_fields
from eas_neuro.training.recipe import read_preset
from eas_neuro.training.survey import ObjectSizes


@dataclass
class Scene:
    """A split of one window, with noise and one square object."""

    sensor: Sensor
    side: int
    rate: float = 0.05

    def spread(self, count):
        return [0]

    def frame(self, index, spec):
        counts = np.random.default_rng(0).poisson(self.rate, (4, 2, *self.sensor[::-1]))
        labels = np.zeros(1, BOX)
        labels["w"] = labels["h"] = self.side
        return Frame(0, self.sensor, spec, None, labels, lambda: counts.astype(np.float32))

    @property
    def objects(self):
        return ObjectSizes.of(self, configure().input)


def sizing(sensor, side=20, board="oheo-gulch", rate=0.05, **given):
    scene = Scene(Sensor(*sensor), side, rate)
    layers = {"--set": given, "preset": {"architecture": "chain"}}
    return Sizing(layers, board, [scene], scene.objects, 8)


def choose(sensor, mj=100, **options):
    return sizing(sensor, **options).within({"int8-memory": mj})


def test_gen1s_sensor_fits_one_chip_and_more_chips_buy_width():
    one, eight = choose((304, 240)), choose((304, 240), board="kapoho-point")
    assert one.config.input.input_size == eight.config.input.input_size == (256, 320)
    assert one.fit.chips == 1 < eight.fit.chips and one.fit.readout_cores > 0
    assert sum(one.config.channels) < sum(eight.config.channels)


def test_large_objects_shrink_the_input_by_a_whole_factor():
    assert choose((304, 240), side=40).config.input.input_size == (128, 160)


def test_a_budget_narrows_the_student_and_a_default_goal_gives_way():
    free, tight = choose((128, 96)), choose((128, 96), mj=0.03)
    assert tight.config.head_channels < free.config.head_channels
    assert tight.budget.limits_mj == {"int8-memory": 0.03}
    eased = sizing((128, 96)).towards(lambda size: {"int8-memory": 0.001, "loihi": 9})
    assert eased.config.input.input_size == (96, 128) and eased.config.head_channels == 16
    assert 0.005 < eased.budget.limits_mj["int8-memory"] < 0.03
    assert eased.budget.limits_mj["loihi"] == 9


def test_dense_events_raise_the_limit_on_counts():
    limits = [choose((64, 64), rate=rate).config.input.max_count for rate in (1, 8)]
    assert limits == [7, 15]


@pytest.mark.parametrize(
    "given", [{"head_channels": 12}, {"input_size": (64, 96), "T": 4, "max_count": 3}]
)
def test_what_is_set_outranks_the_sizing(given):
    assert choose((128, 96), **given).config.values().items() >= given.items()


def test_objects_that_a_mosaic_would_cut_get_more_whole_windows():
    config = configure(architecture="chain", input_size="96x128")
    small, large = (recipe_fields(config, Scene(Sensor(128, 96), x).objects) for x in (20, 60))
    preset = read_preset("one-chip")
    assert (preset | small)["finish"] < (preset | large)["finish"]
    assert (preset | small)["mosaic_prob"] > (preset | large)["mosaic_prob"]


@pytest.mark.parametrize(("size", "warns"), [("256x320", False), ("64x64", True)])
def test_shrinking_that_loses_the_objects_is_said(size, warns, caplog):
    Scene(Sensor(304, 240), 20).objects.warn_if_too_small(configure(input_size=size).input)
    assert ("too small to find" in caplog.text) == warns
