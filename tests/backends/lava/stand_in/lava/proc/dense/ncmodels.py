"""Stand-ins for the chip's models: Lava's Python ones, which claim a neuron core."""

from lava.magma.core.decorator import requires
from lava.magma.core.resources import Loihi2NeuroCore
from lava.proc.dense import models


@requires(Loihi2NeuroCore)
class DenseOnChip(models.PyDenseModelBitAcc): ...
