"""ROS 1 bags, ROS 2 bags and MCAP files. rosbags opens them, and the messages are unpacked here.

rosbags would make a Python object of every event, and needs definitions that older bags lack.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import parse_sensor, swap_axes
from eas_neuro.events.columns import LATEST_TIME, to_events
from eas_neuro.events.formats.aedat import from_libcaer
from eas_neuro.events.formats.evt import EvtDecoder
from eas_neuro.events.formats.reader import FileReader, decoding, in_chunks

# Messages of encoded bytes, and messages that list their events.
_PACKETS = ("event_camera_msgs/msg/EventPacket", "event_array_msgs/msg/EventArray")
_LISTS = tuple(f"{name}_msgs/msg/EventArray" for name in ("dvs", "dv_ros", "prophesee_event"))
_ENCODINGS = ("evt3", "mono", "libcaer", "libcaer_cmp")
_MONO = np.dtype([("ns", "<u4"), ("x", "<u2"), ("y", "<u2")])
_LISTED = [("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")]
# libcaer_cmp is EVT 3 with columns for rows, and other numbers for its types of word.
_EVT3_TYPES = np.array([8, 6, 0, 2, 3, 5, 4, *[1] * 9], np.uint16) << 12


def is_ros2_bag(path: Path) -> bool:
    """Whether a path is a folder that ROS 2 recorded."""
    return (path / "metadata.yaml").is_file() and any([*path.glob("*.db3*"), *path.glob("*.mcap*")])


class RosReader(FileReader):
    """Reads one topic of events from a bag."""

    def _inspect(self) -> None:
        self._ros1 = self.path.suffix.lower() == ".bag" and self.path.is_file()
        self.format = f"ROS {1 if self._ros1 else 2} bag"
        if self.path.is_dir():
            self.files = sorted(self.path.iterdir())
        with self._open() as bag:
            topics = sorted({each.topic for each in bag.connections})
            firsts = {topic: next(self._messages(bag, topic), None) for topic in topics}
            cameras = {t: m for t, m in firsts.items() if m and m.encoding != "trigger"}
            if not cameras:
                types = ", ".join(sorted({each.msgtype for each in bag.connections})) or "nothing"
                raise UserError(
                    f"It is a {self.format} without events of event_camera_msgs or dvs_msgs. It "
                    f"holds {types:.300}."
                )
        self._topic = list(cameras)[self.choose_camera(list(cameras))]
        size = cameras[self._topic].size
        self.sensor = parse_sensor(size) if all(size) else None

    def chunks(self) -> Iterator[NDArray]:
        decoder = EvtDecoder("3")
        with self._open() as bag:
            yield from in_chunks(each.events(decoder) for each in self._messages(bag, self._topic))
        decoder.report(self)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            from rosbags import rosbag1, rosbag2
        except ImportError as error:
            raise UserError("Reading ROS bags needs: pip install 'eas-neuro[ros]'") from error
        with decoding(f"a {self.format}"):
            try:
                with (rosbag1 if self._ros1 else rosbag2).Reader(self.path) as bag:
                    yield bag
            except (rosbag1.ReaderError, rosbag2.ReaderError) as error:
                # These also tell of sound files: one without an index, or MCAP from outside ROS 2.
                raise UserError(f"It cannot be read as a {self.format}: {error!s:.200}") from error

    def _messages(self, bag: Any, topic: str) -> Iterator["_Message"]:
        wanted = [c for c in bag.connections if c.topic == topic and c.msgtype in _PACKETS + _LISTS]
        for connection, _, data in bag.messages(wanted) if wanted else ():
            yield _Message(data, self._ros1, connection.msgtype in _PACKETS)


class _Message:
    """One message, in ROS 1's packed layout or in ROS 2's CDR, which aligns each number."""

    def __init__(self, data: bytes, ros1: bool, packet: bool) -> None:
        if not ros1 and data[1] != 1:
            raise UserError("Its messages are not in little-endian CDR, which alone is read.")
        # Four bytes of ROS 1's sequence number or CDR's preamble, then eight of the header's stamp.
        self._data, self._at, self._ros1 = memoryview(data)[4:], 8, ros1
        self._bytes()
        height, width = self._number("I"), self._number("I")
        self.size, self.encoding = (width, height), ""
        if packet:
            _, self._base_ns = self._number("Q"), self._number("Q")
            self.encoding = bytes(self._bytes()).rstrip(b"\0").decode()
            if self._number("?") or self.encoding not in (*_ENCODINGS, "trigger"):
                raise UserError(
                    f"Its events are encoded as {self.encoding!r:.40}, and only little-endian "
                    f"{', '.join(_ENCODINGS)} are read."
                )

    def events(self, decoder: EvtDecoder) -> NDArray:
        if not self.encoding:
            return self._listed()
        data, base = self._bytes(), self._base_ns
        if self.encoding == "evt3":
            return decoder.decode(np.frombuffer(data, "<u2"), 0)
        if base > LATEST_TIME * 40:
            raise ValueError(f"a message's time is {base} ns")
        if self.encoding == "mono":
            rows: NDArray = np.frombuffer(data, _MONO)
            t = rows["ns"].astype(np.int64) + base
            return to_events(t, rows["x"], rows["y"] & 0x7FFF, rows["y"] >> 15, "ns")
        origin = (base + 500) // 1000
        if self.encoding == "libcaer":
            return from_libcaer(data, origin)
        words, state = np.frombuffer(data, "<u2"), decoder.state
        state["high"], state["low"], state["keeps_low"] = 0, 0, 1
        return swap_axes(decoder.decode(_EVT3_TYPES[words >> 12] | words & 0xFFF, origin))

    def _listed(self) -> NDArray:
        count = self._number("I")
        data, layout = bytes(self._data[self._at :]), np.dtype(_LISTED)
        if count and not self._ros1:
            # Each event but the first has two bytes of padding before its time, and one after p.
            data = data[:4] + bytes(2) + data[4:] + bytes(1)
            layout = np.dtype([*_LISTED[:2], ("", "V2"), *_LISTED[2:], ("", "V1")])
        rows: NDArray = np.frombuffer(data, layout, count)
        t = rows["s"].astype(np.int64) * 10**9 + rows["ns"]
        return to_events(t, rows["x"], rows["y"], rows["p"] > 0, "ns")

    def _number(self, code: str) -> int:
        size = struct.calcsize("<" + code)
        start = self._at if self._ros1 else self._at + -self._at % size
        self._at = start + size
        return struct.unpack_from("<" + code, self._data, start)[0]

    def _bytes(self) -> memoryview:
        length = self._number("I")
        start, self._at = self._at, self._at + length
        if self._at > len(self._data):
            raise ValueError("a message ends early")
        return self._data[start : self._at]
