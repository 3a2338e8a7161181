"""Prophesee's RAW files, in the EVT 2.0 and 3.0 encodings.

faery reads these too, but moves an early event forward in time, and drops the part of a vector
that is off the sensor, both without a word.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, GEN4_SENSOR, Sensor
from eas_neuro.events.formats.header import read_header
from eas_neuro.events.formats.reader import CHUNK_EVENTS, FileReader, Records
from eas_neuro.jit import compiled

_SENSOR_OF_PLUGIN = {
    "gen3": Sensor(640, 480),
    "gen31": Sensor(640, 480),
    "gen4": GEN4_SENSOR,
    "gen41": GEN4_SENSOR,
    "imx636": GEN4_SENSOR,
    "genx320": Sensor(320, 320),
}
# `high`, `y` and `x` are -1 until the stream gives them. `unplaced` counts events before that.
_STATE = np.dtype([(name, "i8") for name in ("high", "low", "y", "x", "p", "unplaced", "reserved")])
_VECTOR_EVENTS = 12


class EvtReader(FileReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        header = read_header(path)
        stated = header.values.get("evt") or header.values.get("format", "").partition(";")[0]
        self._version = stated.removeprefix("evt").removesuffix(".0")
        if not stated:
            raise UserError("It is not a Prophesee RAW file: no header line names its encoding.")
        if self._version not in ("2", "3"):
            raise UserError(
                f"Its encoding is {stated:.20}, and only EVT 2.0 and 3.0 are read. Prophesee's "
                "metavision_file_to_dat converts it."
            )
        self.format = f"Prophesee EVT {self._version}"
        plugin = re.split("[_ ]", header.values.get("plugin_name", ""))
        self.sensor = header.sensor or next(filter(None, map(_SENSOR_OF_PLUGIN.get, plugin)), None)
        self._origin = header.origin
        self._words = Records(path, header.size, "<u4" if self._version == "2" else "<u2")

    def chunks(self) -> Iterator[NDArray]:
        decode = _decode_evt2 if self._version == "2" else _decode_evt3
        states = np.array([(-1, 0, -1, -1, 0, 0, 0)], _STATE)
        state, room = states[0], np.empty(CHUNK_EVENTS * _VECTOR_EVENTS, EVENT)
        for words in self._words:
            count = decode(words, self._origin, states, room)
            if state["reserved"] > self._words.count // 100:
                raise UserError(f"It is corrupt: many of its words are not {self.format}.")
            if count:
                yield room[:count].view(np.uint8).copy().view(EVENT)
        if state["unplaced"]:
            self.warn(
                f"{state['unplaced']} events precede the first time or row, and are left out."
            )
        if state["reserved"]:
            self.warn(f"{state['reserved']} words of an unknown type are left out.")


@compiled
def _advance(high: int, stamp: int, period: int) -> int:
    """The time's upper part, after a word that gives it modulo `period`."""
    step = stamp - max(high, 0) % period
    return max(high, 0) + (step + period if step < -period // 2 else step)


@compiled
def _decode_evt2(words: NDArray, origin: int, states: NDArray, events: NDArray) -> int:
    state, count = states[0], 0
    for word in words:
        kind = word >> 28
        if kind <= 1 and state.high < 0:
            state.unplaced += 1
        elif kind <= 1:  # CD_OFF, CD_ON
            event = events[count]
            event.t = origin + (state.high << 6 | word >> 22 & 0x3F)
            event.x, event.y, event.p = word >> 11 & 0x7FF, word & 0x7FF, kind
            count += 1
        elif kind == 8:  # EVT_TIME_HIGH
            state.high = _advance(state.high, word & 0xFFFFFFF, 1 << 28)
        elif kind not in (10, 14, 15):  # Triggers and vendors' extras are not events.
            state.reserved += 1
    return count


@compiled
def _decode_evt3(words: NDArray, origin: int, states: NDArray, events: NDArray) -> int:
    state, count = states[0], 0
    for word in words:
        kind, value = word >> 12, word & 0xFFF
        x = p = pixels = 0
        if kind == 2:  # EVT_ADDR_X
            x, p, pixels = value & 0x7FF, value >> 11, 1
        elif kind == 0:  # EVT_ADDR_Y
            state.y = value & 0x7FF
        elif kind == 3:  # VECT_BASE_X
            state.x, state.p = value & 0x7FF, value >> 11
        elif kind in (4, 5):  # VECT_12, VECT_8
            length = _VECTOR_EVENTS if kind == 4 else 8
            x, p, pixels = state.x, state.p, value & (1 << length) - 1
            if x >= 0:
                # Held where it is still off every sensor, and cannot wrap round to a real pixel.
                state.x = min(x + length, 1 << 15)
        elif kind == 6:  # EVT_TIME_LOW
            state.low = value
        elif kind == 8:  # EVT_TIME_HIGH
            high = _advance(state.high, value, 1 << 12)
            state.high, state.low = high, state.low if high == state.high else 0
        elif kind not in (7, 9, 10, 14, 15):  # Triggers, padding and extras are not events.
            state.reserved += 1
        placed = min(state.high, state.y, x) >= 0
        while pixels:
            if pixels & 1 and placed:
                event = events[count]
                event.t = origin + (state.high << 12 | state.low)
                event.x, event.y, event.p = x, state.y, p
                count += 1
            elif pixels & 1:
                state.unplaced += 1
            x, pixels = x + 1, pixels >> 1
    return count
