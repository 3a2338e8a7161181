"""Writers of each format and layout, from their specifications and sharing no code with readers."""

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


def write_with_faery(path, events, **options):
    import faery

    converted = np.zeros(len(events), faery.EVENTS_DTYPE)
    for field in "txyp":
        converted[field] = events[field]
    faery.events_stream_from_array(converted, tuple(SENSOR)).to_file(path, **options)


WRITERS = {
    "a.dat": lambda path, events: path.write_bytes(dat_bytes(events)),
    "type12.DAT": lambda path, events: path.write_bytes(dat_bytes(events, kind=12)),
    "evt2.raw": lambda path, events: path.write_bytes(evt2_bytes(events)),
    "evt3.raw": lambda path, events: path.write_bytes(evt3_bytes(events)),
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
