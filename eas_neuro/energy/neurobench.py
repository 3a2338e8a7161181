"""NeuroBench's metrics, by its rules, for the layers that both read and send spikes.

An operation is effective if its input and its weight are both non-zero. A layer's are ACs in a
window where all its inputs are 0 or 1, and otherwise MACs. The other layers' inputs are
fixed-point activations that no backend reports, so they are left out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eas_neuro.energy.activity import Activity
from eas_neuro.graph import Cost


class NeuroBench:
    """Accumulates NeuroBench's metrics over windows."""

    def __init__(self, layers: Sequence[Cost]) -> None:
        self._neurons = {x.fires: x.updates for x in layers if x.fan_out and x.fires}
        self._fan_outs = [x.fan_out for x in layers if x.fan_out and x.node in self._neurons]
        self._windows = 0
        self._acs = self._macs = self._spikes = 0.0

    def add(self, activity: Activity, windows: int) -> None:
        """Count `windows` windows that each had this activity."""
        self._windows += windows
        self._spikes += windows * sum(activity.spikes[name] for name in self._neurons)
        for fan_out in self._fan_outs:
            if (traffic := activity.traffic[fan_out]).graded:
                self._macs += windows * traffic.effective
            else:
                self._acs += windows * traffic.effective

    def metrics(self) -> dict[str, Any] | None:
        """The means per window, or None if no layer both reads and sends spikes."""
        if not self._neurons:
            return None
        weights = [x.weights for x in self._fan_outs if x.weights is not None]
        dense = sum(x.steps * x.repeats * x.shape.synapses for x in self._fan_outs)
        activations = sum(self._neurons.values())
        count = sum(w.size for w in weights)
        return named_metrics(
            effective_acs=self._acs / self._windows,
            effective_macs=self._macs / self._windows,
            dense=dense,
            activation_sparsity=1 - self._spikes / self._windows / activations,
            connection_sparsity=1 - sum(map(np.count_nonzero, weights)) / count,
            parameters=count,
            footprint=sum(w.nbytes for w in weights),
        )


def named_metrics(
    *,
    effective_acs: float,
    effective_macs: float,
    dense: float,
    activation_sparsity: float,
    connection_sparsity: float,
    parameters: int,
    footprint: int,
) -> dict[str, Any]:
    """The metrics under the names, and in the nesting, that NeuroBench's own results have."""
    return {
        "SynapticOperations": {
            "Effective_ACs": effective_acs,
            "Effective_MACs": effective_macs,
            "Dense": dense,
        },
        "ActivationSparsity": activation_sparsity,
        "ConnectionSparsity": connection_sparsity,
        "ParameterCount": parameters,
        "Footprint": footprint,
    }
