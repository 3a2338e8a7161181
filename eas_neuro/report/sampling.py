"""When the sampler's neurons fire, and how long each sample lasts."""

import numpy as np
from numpy.typing import NDArray


class SamplerStatistics:
    """Counts when the sampler's neurons fire, and how many bins each sample spans.

    Sums over windows. Bins are counted in the sampler's order, from the newest.

    A sample runs from the neuron's previous spike, or from the newest bin, to the bin of its spike.
    `intervals[n]` counts the samples of n + 1 bins.
    """

    def __init__(self, bins: int) -> None:
        self.times = np.zeros(bins, np.int64)
        self.intervals = np.zeros(bins, np.int64)
        self.neurons = self.silent_neurons = 0

    def add(self, spikes: NDArray, windows: int = 1) -> None:
        by_bin = spikes.reshape(len(spikes), -1)
        start = np.zeros(by_bin.shape[1], np.int64)
        for index, fired in enumerate(map(np.flatnonzero, by_bin)):
            self.times[index] += windows * len(fired)
            self.intervals += windows * np.bincount(index - start[fired], minlength=len(by_bin))
            start[fired] = index + 1
        self.neurons += windows * len(start)
        self.silent_neurons += windows * (len(start) - np.count_nonzero(start))
