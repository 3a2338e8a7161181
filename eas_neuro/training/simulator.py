"""A small event camera that watches shapes drift over a moving, textured background."""

import math
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from eas_neuro.errors import UserError
from eas_neuro.events import BOX, CLASSES_FILE, EVENT, Sensor, write_dat
from eas_neuro.files import real_path

SENSOR = Sensor(128, 96)
CORNERS_OF_CLASS = {"circle": 24, "square": 4, "triangle": 3}
SPLITS = ("train", "val", "test")
RENDER_US = 5_000
LABEL_US = 50_000
# A pixel fires each time its log intensity moves by its own threshold.
CONTRAST, CONTRAST_SPREAD = 0.25, 0.1
NOISE_HZ = 0.3
MAX_SECONDS = 600


def write_data_set(
    folder: Path,
    counts: Mapping[str, int],
    seconds: float,
    seed: int,
    track: Callable[[list], Iterable] = iter,
) -> None:
    """Write `counts[split]` recordings in the Gen1 layout. The folder appears once it is whole."""
    if not LABEL_US / 1e6 <= seconds <= MAX_SECONDS:
        raise UserError(f"seconds must be from {LABEL_US / 1e6} to {MAX_SECONDS}, not {seconds}.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is already there. Choose a new folder.")
    folder = real_path(folder)
    if folder == Path.cwd():
        raise UserError("The data set would replace the current folder. Name a new one inside it.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".draft", ".", folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        (draft / CLASSES_FILE).write_text("".join(f"{name}\n" for name in CORNERS_OF_CLASS))
        for split, index in track([(s, i) for s, count in counts.items() for i in range(count)]):
            random = np.random.default_rng((seed, SPLITS.index(split), index))
            events, labels = record(seconds, random)
            (draft / split).mkdir(exist_ok=True)
            write_dat(draft / split / f"{split}_{index:03}_td.dat", events, SENSOR)
            np.save(draft / split / f"{split}_{index:03}_bbox.npy", labels)
        draft.replace(folder)


def record(seconds: float, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Simulate one scene. Give its events, and its boxes at every multiple of `LABEL_US`."""
    duration = round(seconds * 1e6) // LABEL_US * LABEL_US
    scene = _Scene(random)
    camera = Camera(scene.render(0), random)
    times = range(0, duration, RENDER_US)
    events = np.concatenate([camera.see(scene.render(t + RENDER_US), t) for t in times])
    labels = [
        (time, *shape.box(time), shape.class_id, track, 1)
        for time in range(LABEL_US, duration + 1, LABEL_US)
        for track, shape in enumerate(scene.shapes)
    ]
    return events[np.argsort(events["t"], kind="stable")], np.array(labels, BOX)


class Camera:
    """An event camera. It is shown log intensities, which change linearly between images."""

    def __init__(self, image: NDArray, random: np.random.Generator) -> None:
        self.random, self.width = random, image.shape[1]
        self.thresholds = CONTRAST * random.lognormal(0, CONTRAST_SPREAD, image.size)
        self.last = image.ravel()
        # A running camera's pixels are already part of the way to their next event.
        self.level = self.last + self.thresholds * random.uniform(-0.9, 0.9, image.size)

    def see(self, image: NDArray, start: int) -> NDArray:
        """The events from `start` until `image`, which comes `RENDER_US` later."""
        now = image.ravel()
        noisy = self.random.integers(now.size, size=self._noise_count())
        parts = [(noisy, self.random.random(len(noisy)), self.random.random(len(noisy)) < 0.5)]
        pixels = np.flatnonzero(np.abs(now - self.level) > self.thresholds)
        while len(pixels):
            rising = now[pixels] > self.level[pixels]
            self.level[pixels] += np.where(rising, 1, -1) * self.thresholds[pixels]
            share = (self.level[pixels] - self.last[pixels]) / (now[pixels] - self.last[pixels])
            parts.append((pixels, share, rising))
            pixels = pixels[np.abs(now[pixels] - self.level[pixels]) > self.thresholds[pixels]]
        self.last = now
        pixels, shares, polarities = map(np.concatenate, zip(*parts, strict=True))
        events = np.empty(len(pixels), EVENT)
        events["t"], events["p"] = start + (shares * (RENDER_US - 1)).astype(int), polarities
        events["y"], events["x"] = np.divmod(pixels, self.width)
        return events

    def _noise_count(self) -> int:
        return int(self.random.poisson(NOISE_HZ * self.last.size * RENDER_US / 1e6))


@dataclass(frozen=True)
class _Shape:
    """A regular polygon that spins, and bounces off the sensor's edges. Rates are per second."""

    class_id: int
    corners: int
    radius: float
    brightness: float
    start: NDArray
    velocity: NDArray
    angle: float
    spin: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> "_Shape":
        class_id = int(random.integers(len(CORNERS_OF_CLASS)))
        return cls(
            class_id,
            corners=list(CORNERS_OF_CLASS.values())[class_id],
            radius=random.uniform(10, 20),
            brightness=random.choice((-1, 1)) * random.uniform(0.7, 1.3),
            start=random.uniform(0, 2 * np.array(SENSOR)),
            velocity=_heading(random) * random.uniform(25, 70),
            angle=random.uniform(0, 2 * math.pi),
            spin=random.uniform(-1, 1),
        )

    def centre(self, time: int) -> NDArray:
        room = np.array(SENSOR) - 2 * self.radius
        return self.radius + np.abs((self.start + self.velocity * time / 1e6) % (2 * room) - room)

    def directions(self, time: int, offset: float) -> NDArray:
        """Unit vectors to the corners or, with an offset of 0.5, to the middles of the sides."""
        turns = (np.arange(self.corners) + offset) / self.corners
        angles = self.angle + self.spin * time / 1e6 + 2 * math.pi * turns
        return np.stack([np.cos(angles), np.sin(angles)], 1)

    def box(self, time: int) -> NDArray:
        points = self.centre(time) + self.radius * self.directions(time, 0)
        return np.concatenate([points.min(0), np.ptp(points, axis=0)])

    def paint(self, image: NDArray, time: int) -> None:
        centre = self.centre(time)
        left, top = np.maximum(centre - self.radius - 1, 0).astype(int)
        right, bottom = (centre + self.radius + 2).astype(int)
        patch = image[top:bottom, left:right]
        x = np.arange(patch.shape[1]) + left + 0.5 - centre[0]
        y = np.arange(patch.shape[0])[:, None] + top + 0.5 - centre[1]
        across, down = self.directions(time, 0.5).T[:, :, None, None]
        inside = self.radius * math.cos(math.pi / self.corners) - (across * x + down * y).max(0)
        patch += np.clip(inside + 0.5, 0, 1) * (self.brightness - patch)


class _Scene:
    def __init__(self, random: np.random.Generator) -> None:
        grain = random.normal(size=(2 * SENSOR.height, 2 * SENSOR.width))
        texture = ndimage.gaussian_filter(grain, random.uniform(2, 5), mode="wrap")
        self.texture = np.tile(texture * random.uniform(0.1, 0.2) / texture.std(), (2, 2))
        self.velocity = _heading(random) * random.uniform(8, 30)
        self.shapes = [_Shape.draw(random) for _ in range(random.integers(1, 4))]

    def render(self, time: int) -> NDArray:
        whole, (across, down) = np.divmod(self.velocity * time / 1e6, 1)
        left, top = whole.astype(int) % (2 * np.array(SENSOR))
        view = self.texture[top : top + SENSOR.height + 1, left : left + SENSOR.width + 1]
        rows = view[:-1] + down * np.diff(view, axis=0)
        image = rows[:, :-1] + across * np.diff(rows, axis=1)
        for shape in self.shapes:
            shape.paint(image, time)
        return image


def _heading(random: np.random.Generator) -> NDArray:
    angle = random.uniform(0, 2 * math.pi)
    return np.array([math.cos(angle), math.sin(angle)])
