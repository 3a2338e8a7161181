"""One look at every event: undo the clock's wrapping, and take the measure of the rest."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.jit import compiled

CLOCK_PERIOD = 2**32
# Just after a wrap, a step forward this close to a whole period is a straggler from before it.
_STRAGGLER_US = 2**24
_FIGURES = ("events", "on", "first", "last", "late", "lateness", "x", "y", "wraps", "stamp")
_STATE = np.dtype([(name, "i8") for name in _FIGURES])


class Tally:
    """Figures of the events so far. They do not depend on how the events were chunked."""

    def __init__(self, wraps: int = 0) -> None:
        self._state = np.zeros(1, _STATE)
        self._state["wraps"] = wraps
        self.events = self.on = 0
        self.first = self.last = 0
        # How many events came after a later one, and the most microseconds by which any did.
        self.late = self.lateness = 0
        self.extent = Sensor(1, 1)
        self.wraps = wraps

    def add(self, events: NDArray) -> NDArray:
        """Count the next events, and unwrap their times in place."""
        if len(events):
            _add(events, self._state)
            figures = self._state.item()
            self.events, self.on, self.first, self.last, self.late, self.lateness = figures[:6]
            self.extent, self.wraps = Sensor(figures[6] + 1, figures[7] + 1), figures[8]
        return events

    def check_within(self, sensor: Sensor) -> None:
        for axis, reach, side in zip("xy", self.extent, sensor, strict=True):
            if reach > side:
                raise UserError(f"An event at {axis} = {reach - 1} is outside the {sensor} sensor.")


@compiled
def _add(events: NDArray, states: NDArray) -> None:
    state = states[0]
    if state.events == 0:
        state.stamp = events[0].t
        state.first = state.last = state.stamp + state.wraps * CLOCK_PERIOD
    on, first, last, late, lateness = state.on, state.first, state.last, state.late, state.lateness
    x, y, wraps, stamp = state.x, state.y, state.wraps, state.stamp
    for event in events:
        step = event.t - stamp
        if -CLOCK_PERIOD < step < -CLOCK_PERIOD // 2:
            wraps += 1
        elif wraps and CLOCK_PERIOD - _STRAGGLER_US < step < CLOCK_PERIOD:
            wraps -= 1
        stamp = event.t
        event.t = time = stamp + wraps * CLOCK_PERIOD
        if time < last:
            late += 1
            lateness = max(lateness, last - time)
            first = min(first, time)
        else:
            last = time
        on += event.p
        x, y = max(x, event.x), max(y, event.y)
    state.events += len(events)
    state.on, state.first, state.last, state.late, state.lateness = on, first, last, late, lateness
    state.x, state.y, state.wraps, state.stamp = x, y, wraps, stamp
