"""Writers of each format and layout, from their specifications and sharing no code with readers."""

import struct
from itertools import groupby
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np

from eas_neuro.events import BOX, EVENT, Sensor, open_recording

SENSOR = Sensor(90, 60)


def make_events(count=400, seed=0, span=300_000, start=0, sensor=SENSOR):
    rng, events = np.random.default_rng(seed), np.empty(count, EVENT)
    events["t"] = start + np.sort(rng.choice(span, count, replace=False))
    events["x"], events["y"], events["p"] = rng.integers(0, (*sensor, 2), (count, 3)).T
    return events


def make_boxes(*rows):
    """Rows of t, x, y, w, h, then optionally a class and a confidence."""
    full = [(*row, *(0, 1.0)[len(row) - 5 :]) for row in rows]
    return np.array([(*row[:6], 0, row[6]) for row in full], BOX)


def read(path, **options):
    return np.concatenate(list(open_recording(path, **options).chunks()))


def dat_bytes(events, sensor=SENSOR, kind=0):
    header = "% Version 2\n"
    header += f"% Height {sensor[1]}\n% Width {sensor[0]}\n" if sensor else ""
    t, x, y, p = (events[field].astype(np.int64) for field in "txyp")
    words = np.stack([t % 2**32, x + y * 2**14 + p * 2**28], axis=1)
    return header.encode() + bytes([kind, 8]) + words.astype("<u4").tobytes()


def raw_bytes(version, words, size="% geometry 90x60\n"):
    header = f"% evt {version}.0\n{size}".encode()
    return header + np.array(words, "<u4" if version == 2 else "<u2").tobytes()


def evt2_bytes(events):
    words = []
    for t, x, y, p in events.tolist():
        words += [0x8 << 28 | t // 64 % 2**28, p << 28 | t % 64 << 22 | x << 11 | y]
    return raw_bytes(2, words)


def evt3_bytes(events):
    words = []
    for t, x, y, p in events.tolist():
        words += [0x8000 | t // 4096 % 4096, 0x6000 | t % 4096, y, 0x2000 | p << 11 | x]
    return raw_bytes(3, words)


def evt21_bytes(events, legacy=False, options="", sensor=SENSOR):
    words = []
    for t, x, y, p in events.tolist():
        upper = p << 28 | t % 64 << 22 | x // 32 * 32 << 11 | y
        words += [(0, 0x8 << 28 | t // 64), (1 << x % 32, upper)]
    header = f"% format EVT21;height={sensor[1]};width={sensor[0]}{options}\n% end\n".encode()
    return header + np.array(words, "<u4")[:, :: -1 if legacy else 1].tobytes()


def aedat2_bytes(events, chip="eu.seebetter.ini.chips.davis.DAVIS240C", size=(240, 180)):
    """Both axes are mirrored. A DAVIS's events lie among samples of frames, and triggers."""
    t, p = (events[field].astype(np.int64) for field in "tp")
    x, y = (
        side - 1 - events[field].astype(np.int64) for side, field in zip(size, "xy", strict=True)
    )
    rows = [(y << 22 | x % 1024 << 12 | p << 11, t), (t * 0 + 2**31 + 77, t), (t * 0 + 2**10, t)]
    if size == (128, 128):
        rows = [(y << 8 | x << 1 | 1 - p, t)]
    if size == (640, 480) and "davis" not in chip.lower():
        rows = [(y << 11 | x << 1 | p, t)]
    header = "#!AER-DAT2.0\r\n" + (f"# AEChip: {chip}\r\n" if chip else "")
    return header.encode() + np.array(rows).transpose(2, 0, 1).astype(">u4").tobytes()


def libcaer_bytes(events):
    rows = [(x << 17 | y << 2 | p << 1 | 1, t % 2**31) for t, x, y, p in events.tolist()]
    return np.array(rows, "<u4").tobytes()


def aedat3_bytes(*cameras, chip="DVS128", packets=3):
    """Each packet of events ends with an invalid one, and follows a packet of IMU samples."""
    sources = "".join(f"#Source {n}: {chip}\r\n" for n in range(1, len(cameras) + 1))
    data = bytearray(f"#!AER-DAT3.1\r\n#Format: RAW\r\n{sources}#!END-HEADER\r\n".encode())
    for source, events in enumerate(cameras, 1):
        for part in np.array_split(events, packets):
            wraps, count = int(part["t"][0]) >> 31, len(part) + 1
            data += struct.pack("<HH6I", 3, source, 36, 4, wraps, 1, 1, 1) + b"\xff" * 36
            data += struct.pack("<HH6I", 1, source, 8, 4, wraps, count, count, count - 1)
            data += libcaer_bytes(part) + bytes(8)
    return data


def ecf_bytes(events, packing):
    """`packing` is 2 for y, x and p together, 1 for x and p together, and 0 for each apart."""
    t, x, y, p = (events[field].tolist() for field in "txyp")

    def runs(values, bits, size):
        for value, run in groupby(values):
            count, full = len(list(run)), 2**bits - 1
            word = (value[0] << bits | min(count, full)).to_bytes(size, "little")
            yield word + (count.to_bytes(2, "little") if count >= full else b"")

    data, now = bytearray(struct.pack("<IQ", len(t) << 2 | packing, t[0])), t[0]
    for time, run in groupby(t):
        step, now = time - now, time
        if step >= 15:
            data, step = data + bytes(0xF0 | int(digit, 16) for digit in f"{step:x}"[::-1]), 0
        data += b"".join(runs(([step] for _ in run), 4, 1))
    if packing < 2:
        data += b"".join(runs(zip(y), 5, 2))
    if packing:
        quarter = 2 ** (4 * packing)
        values = [(packing == 2) * c << 12 | a << 1 | b for a, b, c in zip(x, p, y, strict=True)]
        for a, b, c, d in np.reshape(values + [0] * (-len(t) % 4), (-1, 4)).tolist():
            words = a * quarter + b % quarter, b // quarter * quarter**2 + c % quarter**2
            data += struct.pack("<3" + "HI"[packing - 1], *words, c // quarter**2 * quarter**3 + d)
        return data
    while x:
        first, mask = x.pop(0), 0
        for offset in range(1, 6):
            if x and x[0] == first + offset:
                mask, x = mask | 32 >> offset, x[1:]
        data += struct.pack("<H", first << 5 | mask)
    return data + b"".join(runs(zip(p), 7, 1))


def write_metavision(path, events, packing=None, length=150, sensor=SENSOR):
    dtype = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = str(sensor)
        file["EXT_TRIGGER/events"] = np.zeros(1, [("p", "<i2"), ("t", "<i8"), ("id", "<i2")])
        if packing is None:
            file["CD/events"] = events[["x", "y", "p", "t"]].astype(dtype)
            return
        options = {"compression": 36559, "allow_unknown_filter": True, "maxshape": (None,)}
        stored = file.create_dataset("CD/events", len(events), dtype, chunks=(length,), **options)
        for at in range(0, len(events), length):
            stored.id.write_direct_chunk((at,), ecf_bytes(events[at : at + length], packing))


_ROS_START = "std_msgs/Header header\nuint32 height\nuint32 width\n"
_ROS_TYPES = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
    "dvs_msgs/msg/EventArray": _ROS_START + "Event[] events",
    "event_camera_msgs/msg/EventPacket": _ROS_START
    + "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events",
}


def _ros_payload(events, encoding):
    """A packet's time base in microseconds, and its bytes."""
    base = int(events["t"][0])
    rows = [(t - base, x, y, p) for t, x, y, p in events.tolist()]
    if encoding == "evt3":
        return 0, evt3_bytes(events)[len(raw_bytes(3, [])) :]
    if encoding == "libcaer":
        return base - base % 2**31, libcaer_bytes(events)
    if encoding == "libcaer_cmp":
        words = [
            (t >> 12, 0x1000 | t % 4096, 0x2000 | x, 0x4000 | p << 11 | y, 0x5001)
            for t, x, y, p in rows
        ]
        return base, np.array(words, "<u2").tobytes()
    return base, np.array(
        [p << 63 | y << 48 | x << 32 | t * 1000 for t, x, y, p in rows], "<u8"
    ).tobytes()


def write_bag(path, events, encoding="evt3", topics=None, packets=3, sensor=SENSOR):
    """rosbags serializes the messages. No `encoding` means dvs_msgs, and no ending a folder."""
    from rosbags import rosbag1, rosbag2, typesys

    ros1 = path.suffix == ".bag"
    store = typesys.get_typestore(
        typesys.Stores.ROS1_NOETIC if ros1 else typesys.Stores.ROS2_HUMBLE
    )
    for name, definition in _ROS_TYPES.items():
        store.register(typesys.get_types_from_msg(definition, name))
    event, listed, packet = (store.types[name] for name in _ROS_TYPES)
    time = store.types["builtin_interfaces/msg/Time"]
    header = store.types["std_msgs/msg/Header"](*[7][:ros1], time(5, 0), "cam_0")
    folder = path if not path.suffix else Path(f"{path}.folder")
    storage = rosbag2.StoragePlugin["MCAP" if path.suffix == ".mcap" else "SQLITE3"]
    with (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(folder, version=8, storage_plugin=storage) as bag
    ):
        for topic, (own, kind) in (topics or {"/camera/events": (events, encoding)}).items():
            name = (packet if kind else listed).__msgtype__
            connection = bag.add_connection(topic, name, typestore=store)
            for index, part in enumerate(np.array_split(own, packets)):
                if kind:
                    base, data = _ros_payload(part, kind)
                    fields = index, base * 1000, kind, False, np.frombuffer(data, np.uint8)
                    message = packet(header, *sensor[::-1], *fields)
                else:
                    rows = [
                        event(x, y, time(t // 10**6, t % 10**6 * 1000), bool(p))
                        for t, x, y, p in part.tolist()
                    ]
                    message = listed(header, *sensor[::-1], rows)
                serialize = store.serialize_ros1 if ros1 else store.serialize_cdr
                bag.write(connection, index + 1, serialize(message, name))
    if not ros1 and path.suffix:
        next(folder.glob(f"*{path.suffix}")).rename(path)


def atis_bytes(events):
    rows = events.tolist()
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3, "big") for t, x, y, p in rows)


def text(events, line="{t},{x},{y},{p}", header="t,x,y,p\n", end="\n"):
    """Besides the fields, `line` can use s and ms for the time, and sign for the polarity."""
    return header + "".join(
        line.format(t=t, x=x, y=y, p=p, s=t / 1e6, ms=t / 1e3, sign=2 * p - 1, on=bool(p)) + end
        for t, x, y, p in events.tolist()
    )


def write_dsec(path, events):
    offset = events["t"].min()
    with h5py.File(path, "w") as file:
        columns = {field: events[field] for field in "xyp"}
        for field, values in (columns | {"t": (events["t"] - offset).astype("u4")}).items():
            file.create_dataset(f"events/{field}", data=values, **hdf5plugin.Blosc(cname="zstd"))
        file["t_offset"], file["ms_to_idx"] = offset, np.arange(5)


def write_with_faery(path, events, sensor=SENSOR, **options):
    import faery

    converted = np.zeros(len(events), faery.EVENTS_DTYPE)
    for field in "txyp":
        converted[field] = events[field]
    faery.events_stream_from_array(converted, tuple(sensor)).to_file(path, **options)


WRITERS = {
    "a.dat": lambda path, events: path.write_bytes(dat_bytes(events)),
    "type12.DAT": lambda path, events: path.write_bytes(dat_bytes(events, kind=12)),
    "evt2.raw": lambda path, events: path.write_bytes(evt2_bytes(events)),
    "evt3.raw": lambda path, events: path.write_bytes(evt3_bytes(events)),
    "evt21.raw": lambda path, events: path.write_bytes(evt21_bytes(events)),
    "jaer.aedat": lambda path, events: path.write_bytes(aedat2_bytes(events)),
    "caer.aedat": lambda path, events: path.write_bytes(aedat3_bytes(events)),
    "evt3.bag": write_bag,
    "dvs.bag": lambda path, events: write_bag(path, events, None),
    "dvs.db3": lambda path, events: write_bag(path, events, None),
    "mono.mcap": lambda path, events: write_bag(path, events, "mono"),
    "metavision.hdf5": write_metavision,
    "ecf.hdf5": lambda path, events: write_metavision(path, events, packing=0),
    "a.bs2": lambda path, events: path.write_bytes(atis_bytes(events)),
    "a.bin": lambda path, events: path.write_bytes(atis_bytes(events)),
    "a.aedat4": write_with_faery,
    "a.es": lambda path, events: write_with_faery(path, events, zero_t0=False),
    "dsec.h5": write_dsec,
    "fields.npy": np.save,
    "arrays.npz": lambda path, e: np.savez_compressed(path, **{name: e[name] for name in "txyp"}),
    "a.csv": lambda path, events: path.write_text(text(events)),
    "a.txt": lambda path, events: path.write_text(text(events, "{s:.6f} {x} {y} {sign}", "")),
}


def write_gen1(folder, labels, events=None, sensor=SENSOR, name="a"):
    folder.mkdir(parents=True, exist_ok=True)
    events = make_events(span=1_000_000, sensor=sensor) if events is None else events
    (folder / f"{name}_td.dat").write_bytes(dat_bytes(events, sensor))
    np.save(folder / f"{name}_bbox.npy", labels)
    return folder


def write_rvt(folder, histograms, labels, newest):
    """`newest` is the histogram that ends at each label time."""
    stacks = folder / "a/event_representations_v2/stacked_histogram_dt=50_nbins=10"
    stacks.mkdir(parents=True)
    (folder / "a/labels_v2").mkdir()
    with h5py.File(stacks / "event_representations_ds2_nearest.h5", "w") as file:
        file.create_dataset("data", data=histograms, chunks=(1, 20, 360, 640), **hdf5plugin.Blosc())
    np.save(stacks / "objframe_idx_2_repr_idx.npy", newest)
    np.save(stacks / "timestamps_us.npy", 50_000 * np.arange(1, len(histograms) + 1))
    times, starts = np.unique(labels["t"], return_index=True)
    np.savez(folder / "a/labels_v2/labels.npz", labels=labels, objframe_idx_2_label_idx=starts)
    np.save(folder / "a/labels_v2/timestamps_us.npy", times)
    return folder


def write_caltech(root, classes, each=5):
    """Recording n has the seed n, and a box from (10, 20) to (100 + n, 90)."""
    for name in classes:
        (root / "Caltech101" / name).mkdir(parents=True)
        (root / "Caltech101_annotations" / name).mkdir(parents=True)
        for n in range(1, each + 1):
            events = atis_bytes(make_events(seed=n))
            (root / "Caltech101" / name / f"image_{n:04}.bin").write_bytes(events)
            box = [2, 5, 10, 20, 100 + n, 20, 100 + n, 90, 10, 90, 10, 20]
            annotation = root / "Caltech101_annotations" / name / f"annotation_{n:04}.bin"
            np.array([*box, 2, 1, 50, 50], "<i2").tofile(annotation)
    return root
