"""NeuroBench's metrics, by its rules, for the layers that both read and send spikes.

An operation is effective if its input and its weight are both non-zero. A layer's are ACs in a
window where all its inputs are 0 or 1, and otherwise MACs. The other layers' inputs are real
numbers that no backend reports, so they are left out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eas_neuro.energy.activity import Activity
from eas_neuro.energy.workload import CountedLayer


class NeuroBench:
    def __init__(self, layers: Sequence[CountedLayer]) -> None:
        self._readers = {x.fires: x.reader for x in layers if x.reader and x.fires}
        self._windows = 0
        self._acs = self._macs = self._spikes = 0.0

    def add(self, activity: Activity, windows: int) -> None:
        self._windows += windows
        for name, reader in self._readers.items():
            self._spikes += windows * activity.spikes[name]
            if (traffic := activity.traffic[reader]).graded:
                self._macs += windows * traffic.effective
            else:
                self._acs += windows * traffic.effective

    def metrics(self) -> dict[str, Any] | None:
        """Means for a window, or None if the network has no such layer."""
        if not self._readers:
            return None
        weights = [r.weights for r in self._readers.values() if r.weights is not None]
        dense = sum(r.steps * r.convolution.synapses for r in self._readers.values())
        activations = sum(r.steps * r.convolution.outputs for r in self._readers.values())
        count = sum(w.size for w in weights)
        return {
            "SynapticOperations": {
                "Effective_ACs": self._acs / self._windows,
                "Effective_MACs": self._macs / self._windows,
                "Dense": dense,
            },
            "ActivationSparsity": 1 - self._spikes / self._windows / activations,
            "ConnectionSparsity": 1 - sum(map(np.count_nonzero, weights)) / count,
            "ParameterCount": count,
            "Footprint": sum(w.nbytes for w in weights),
        }
