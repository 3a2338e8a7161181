"""Prophesee's RAW files, in the EVT 2.0, 2.1 and 3.0 encodings.

faery reads these too, but moves an early event forward in time, and drops the part of a vector
that is off the sensor, both without a word.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, GEN4_SENSOR, Sensor, joined
from eas_neuro.events.formats.header import Header, read_header
from eas_neuro.events.formats.reader import FileReader, Records, SensorGuess
from eas_neuro.jit import compiled

_VGA = Sensor(640, 480)
_SENSOR_OF_PLUGIN = {
    "gen3": _VGA,
    "gen31": _VGA,
    "gen4": GEN4_SENSOR,
    "gen41": GEN4_SENSOR,
    "imx636": GEN4_SENSOR,
    "genx320": Sensor(320, 320),
}
# Old headers have only a system_ID. These are the encoding and the size that OpenEB gives each.
_SYSTEMS = {
    **dict.fromkeys((21, 23, 25, 28, 29, 33, 34, 35, 41, 151, 153, 161, 162), ("2", _VGA)),
    **dict.fromkeys((26, 31, 39), ("2", GEN4_SENSOR)),
    **dict.fromkeys((30, 46, 48, 49, 50), ("3", GEN4_SENSOR)),
    40: ("3", _VGA),
}
_TIME_HIGH = 8
# `high`, `y` and `x` are -1 until the stream gives them. `unplaced` counts events before that.
# `keeps_low` is for a dialect in which a new upper part of the time leaves the lower as it was.
_FIELDS = ("high", "low", "y", "x", "p", "unplaced", "reserved", "keeps_low")
_STATE = np.dtype([(name, "i8") for name in _FIELDS])
_VECTOR_EVENTS = 12
# Each version's word, and the most events that one holds.
_WORDS = {"2": ("<u4", 1), "2.1": ("<u8", 32), "3": ("<u2", _VECTOR_EVENTS)}


class EvtDecoder:
    """Turns the words of one stream into events, however the stream is cut."""

    def __init__(self, version: str) -> None:
        self._version = version
        self._states = np.array([(-1, 0, -1, -1, 0, 0, 0, 0)], _STATE)
        self.state = self._states[0]
        self._room = np.empty(0, EVENT)

    def decode(self, words: NDArray, origin: int) -> NDArray:
        if (most := len(words) * _WORDS[self._version][1]) > len(self._room):
            self._room = np.empty(most, EVENT)
        decode = _decode_evt3 if self._version == "3" else _decode_evt2
        return joined([self._room[: decode(words, origin, self._states, self._room)]])

    def report(self, reader: FileReader) -> None:
        """Tell the user about the events and words that were left out."""
        if unplaced := self.state["unplaced"]:
            reader.warn(f"{unplaced} events precede the first time or row, and are left out.")
        if reserved := self.state["reserved"]:
            reader.warn(f"{reserved} words of an unknown type are left out.")


class EvtReader(FileReader):
    """Reads a RAW file from its start, since each word depends on those before it."""

    def _inspect(self) -> None:
        header = read_header(self.file)
        stated = header.values.get("format", "").partition(";")[0] or header.values.get("evt")
        usual, sensor = _system_of(header)
        if not (stated := stated or usual):
            if "system_id" in header.values:
                raise UserError(
                    "Its header names no encoding, and its system_ID does not imply one. Add the "
                    "camera's as a first line, such as '% evt 3.0'."
                )
            raise UserError("It is not a Prophesee RAW file: no header line names its encoding.")
        self._version = stated.removeprefix("evt").removesuffix(".0").replace("21", "2.1")
        if self._version not in _WORDS:
            raise UserError(
                f"Its encoding is {stated:.20}, and only EVT 2.0, 2.1 and 3.0 are read. "
                "Prophesee's metavision_file_to_dat converts it."
            )
        self.format = f"Prophesee EVT {self._version}"
        plugin = re.split("[_ ]", header.values.get("plugin_name", ""))
        sensor = next(filter(None, map(_SENSOR_OF_PLUGIN.get, plugin)), sensor)
        self.sensor, self.guess = header.sensor, SensorGuess.from_camera(sensor)
        self._origin = header.origin
        self._words = Records(self.file, header.size, _WORDS[self._version][0])
        self._legacy = self._version == "2.1" and self._is_legacy(header.values.get("endianness"))

    def _is_legacy(self, stated: str | None) -> bool:
        """Whether each word's upper half comes first, as from an IMX636. Old headers do not say."""
        halves = self._words.read(0, 4096).view("<u4").reshape(-1, 2)
        # The upper half of a time's word has type 8, and its lower half is empty.
        first, second = ((halves >> 28 == _TIME_HIGH) & (halves[:, ::-1] == 0)).sum(axis=0)
        return stated == "legacy" if stated else bool(first > second)

    def chunks(self) -> Iterator[NDArray]:
        decoder = EvtDecoder(self._version)
        for words in self._ordered_words():
            events = decoder.decode(words, self._origin)
            if decoder.state["reserved"] > self._words.count // 100:
                raise UserError(f"It is corrupt: many of its words are not {self.format}.")
            yield events
        decoder.report(self)

    def metavision_shift(self) -> int:
        """The time of the first TIME_HIGH word.

        OpenEB takes off exactly this in EVT 2 and 2.1. In EVT 3 it takes off 4,096 microseconds
        less, which is far under the length of a bin.
        """
        for words in self._ordered_words():
            bits = 8 * words.itemsize
            for word in words[words >> bits - 4 == _TIME_HIGH][:1].tolist():
                if self._version == "3":
                    return self._origin + ((word & 0xFFF) << 12)
                return self._origin + ((word >> bits - 32 & 0xFFFFFFF) << 6)
        return 0

    def _ordered_words(self) -> Iterator[NDArray]:
        return (words << 32 | words >> 32 if self._legacy else words for words in self._words)


def _system_of(header: Header) -> tuple[str | None, Sensor | None]:
    """The encoding and the size that a system_ID implies. Other makers have their own numbers."""
    makers = {value for key, value in header.values.items() if key.endswith("integrator_name")}
    number = header.values.get("system_id", "")
    if makers - {"prophesee"} or not re.fullmatch(r"[1-9][0-9]{0,8}|0x[0-9a-f]{1,8}", number):
        return None, None
    return _SYSTEMS.get(int(number, 0), (None, None))


@compiled
def _advance(high: int, stamp: int, period: int) -> int:
    """The time's upper part, after a word that gives it modulo `period`."""
    step = stamp - max(high, 0) % period
    return max(high, 0) + (step + period if step < -period // 2 else step)


@compiled
def _decode_evt2(words: NDArray, origin: int, states: NDArray, events: NDArray) -> int:
    """Decode EVT 2. A word of 2.1 is one of 2.0, above a mask of the 32 pixels from its x on."""
    state, count, wide = states[0], 0, words.itemsize == 8
    for whole in words:
        word: Any = np.int64(whole)
        pixels = 1
        if wide:
            word, pixels = word >> 32 & 0xFFFFFFFF, word & 0xFFFFFFFF
        kind = word >> 28
        if kind <= 1:  # CD_OFF, CD_ON
            x = word >> 11 & 0x7FF
            while pixels:
                skip: int = trailing_zeros(pixels)  # type: ignore[call-arg]
                pixels &= pixels - 1
                if state.high < 0:
                    state.unplaced += 1
                    continue
                event = events[count]
                event.t = origin + (state.high << 6 | word >> 22 & 0x3F)
                event.x, event.y, event.p = x + skip, word & 0x7FF, kind
                count += 1
        elif kind == _TIME_HIGH:
            state.high = _advance(state.high, word & 0xFFFFFFF, 1 << 28)
        elif kind not in (10, 13, 14, 15):  # Triggers, IMU samples and extras are not events.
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
        elif kind == _TIME_HIGH:
            high = _advance(state.high, value, 1 << 12)
            state.high, state.low = high, state.low if high == state.high or state.keeps_low else 0
        elif kind not in (7, 9, 10, 13, 14, 15):  # Triggers, padding, IMU samples and extras.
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
