"""What a network computes, under the authors' names. Defaults are the paper's Gen1 values."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from eas_neuro.errors import UserError, explain, unknown
from eas_neuro.limits import (
    MAX_CHANNELS,
    MAX_CLASSES,
    MAX_INPUT_SIDE,
    MAX_SENSOR_SIDE,
    MAX_STEPS,
    MAX_WINDOW_MS,
)

Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Side = Annotated[int, Field(ge=1, le=MAX_INPUT_SIDE)]
SensorSide = Annotated[int, Field(ge=1, le=MAX_SENSOR_SIDE)]
Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]
Depth = Annotated[int, Field(ge=1, le=16)]

# The detectors' coarsest stride.
SIDE_MULTIPLE = 32

CHANNELS_OF_AGGREGATION = {"micro_sum": 2, "voxel_grid": 1, "timesurface": 2, "voxel_cube": 4}
MODEL_PRESET = "model_preset"
"""Among a checkpoint's overrides, it names the published recipe that gives unrecorded settings."""
PRESET_SOURCE = "--model-preset"
ASSUMED = "assumed"
"""The source of a setting that nothing stated."""
DEFAULT = "default"
"""The source of one that need not be stated, or that is newer than the file."""
_ALIASES = {"test_size": "input_size"}
_WORDS: dict[str, dict[str, Any]] = {
    "use_spike": {"true": True, "false": False},
    "reset": {"none": None},
    "norm": {"none": False},
    "max_count": {"none": None},
    "sensor": {"none": None},
    "aggregation": {"event_sum": "micro_sum"},  # The authors' 1Mpx loader's name for the same bins.
}
_CHAIN_DEFAULTS = {
    "T": 2,
    "act": "relu",
    "embedding": "count",
    "embedding_ksize": 1,
    "max_count": 7,
}
_ONLY_CHAIN = {"channels", "depths", "head_channels", "max_count"}
NOT_CUSTOM = {"depth", "width", "use_spike", "spiking_stem", "act"}
_ONLY_EAS_SNN = {
    *("depth", "width", "use_spike", "spiking_stem", "aggregation", "spike_attach", "norm"),
    *("embedding", "embedding_depth", "Ts", "write_zero", "abs", "readout", "thresh", "reset"),
}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # A custom one is EAS-SNN's sampler and boxes, around layers recorded from a live module.
    architecture: Literal["eas-snn", "chain", "custom", "imported"] = "eas-snn"

    # The detector
    depth: float = Field(0.33, gt=0, le=4)
    width: float = Field(0.5, ge=1 / 64, le=4)
    num_classes: int = Field(2, ge=1, le=MAX_CLASSES)
    use_spike: Literal[False, True, "full_spike", "full_spike_v2"] = True
    spiking_stem: bool = False
    act: Literal["silu", "relu", "lrelu"] = "silu"
    T: Steps = 3

    # A chain has 3 to 5 stages. Each has half the size of the one before, and the last has 1/32.
    channels: tuple[Channels, ...] = Field((48, 64, 96, 96), min_length=3, max_length=5)
    depths: tuple[Depth, ...] = (2, 2, 2, 1)
    head_channels: Channels = 40

    # The sampler
    embedding: Literal["arsnn", "rsnn", "snn", "count"] = "arsnn"
    embedding_depth: int = Field(2, ge=1, le=8)
    embedding_ksize: int = Field(5, ge=1, le=15)
    norm: bool = False
    Tm: Steps = 4
    Ts: Steps = 1
    write_zero: bool = True
    abs: bool = False
    readout: Literal["sum", "avg", "last"] = "sum"
    thresh: float = Field(1.0, ge=1 / 256, le=64)
    reset: float | None = Field(0.0, ge=-64, le=64)

    # Events to input
    aggregation: Literal["micro_sum", "voxel_grid", "timesurface", "voxel_cube"] = "micro_sum"
    measure: Literal["count"] = "count"
    Tl: Steps = 1
    window: int = Field(-200, ge=-MAX_WINDOW_MS, le=0)
    input_size: tuple[Side, Side] = (640, 640)
    max_count: int | None = Field(None, ge=1, le=255)
    data_name: Literal["gen1", "gen4", "n-caltech"] = "gen1"
    # The width and height of the camera in training, for recordings that state no size.
    sensor: tuple[SensorSide, SensorSide] | None = None

    # Output to boxes
    test_conf: float = Field(0.01, ge=0, le=1)
    nmsthre: float = Field(0.65, ge=0, le=1)
    class_names: tuple[str, ...] = ()

    # Gradients only
    spike_attach: bool = True
    alpha: float = Field(2.0, gt=0)

    @property
    def detects(self) -> bool:
        """Whether the network's output is boxes."""
        return self.architecture != "imported"

    @property
    def is_chain(self) -> bool:
        return self.architecture == "chain"

    @property
    def relevant(self) -> list[str]:
        """The settings that mean something for this architecture."""
        if self.detects:
            others = _ONLY_EAS_SNN if self.is_chain else _ONLY_CHAIN
            others = others | NOT_CUSTOM if self.architecture == "custom" else others
            return [name for name in type(self).model_fields if name not in others]
        return ["T", "Tm", "window", "input_size", "max_count", "sensor"]

    @property
    def in_dim(self) -> int:
        return CHANNELS_OF_AGGREGATION[self.aggregation]

    @property
    def slices(self) -> int:
        """How many of the sampler's slices the detector reads. One is repeated at every step."""
        return self.Ts if self.embedding == "arsnn" and self.use_spike and not self.norm else 1

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each class: its own, or else its number."""
        return self.class_names or tuple(map(str, range(self.num_classes)))

    @property
    def trained_with(self) -> list[str]:
        """The settings that must be as in training, and that this network's weights do not show."""
        if not self.detects:
            return []
        fires, adaptive = self.embedding != "count", self.embedding == "arsnn"
        matters = {
            "input_size": True,
            "window": True,
            "Tm": True,
            "Ts": adaptive and self.use_spike and not self.norm,
            "T": self.use_spike,
            "Tl": self.data_name == "gen4",
            "data_name": True,
            "aggregation": self.in_dim == 2,
            "thresh": fires,
            "reset": fires,
            "readout": fires,
            "write_zero": adaptive,
            "abs": self.embedding in ("arsnn", "rsnn"),
            "act": not (self.spiking_stem and self.use_spike == "full_spike_v2"),
        }
        return [name for name, counts in matters.items() if counts and name in self.relevant]

    @model_validator(mode="before")
    @classmethod
    def _read_words(cls, values: dict[str, Any]) -> dict[str, Any]:
        words = {
            k: v.lower() for k, v in values.items() if isinstance(v, str) and k != "class_names"
        }
        values = values | {key: _WORDS.get(key, {}).get(word, word) for key, word in words.items()}
        return _CHAIN_DEFAULTS | values if values.get("architecture") == "chain" else values

    @field_validator("input_size", "sensor", mode="before")
    @classmethod
    def _read_size(cls, value: Any, field: ValidationInfo) -> Any:
        if not isinstance(value, str | int):
            return value
        sides = re.split(r"\s*[x\u00d7,\s]\s*", str(value).strip("()[] "))
        if len(sides) > 2:
            order = "WIDTHxHEIGHT" if field.field_name == "sensor" else "HEIGHTxWIDTH"
            raise ValueError(f"give it as {order}")
        return sides[0], sides[-1]

    @field_validator("class_names", "channels", "depths", mode="before")
    @classmethod
    def _read_list(cls, value: Any) -> Any:
        return [item.strip() for item in value.split(",")] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_architecture(self) -> "Settings":
        usual = DEFAULTS | _CHAIN_DEFAULTS if self.is_chain else DEFAULTS
        for name in sorted(usual.keys() - self.relevant) if self.detects else ():
            if getattr(self, name) != usual[name]:
                raise ValueError(f"{name} is not a setting of the {self.architecture} architecture")
        if not self.is_chain:
            return self
        if len(self.depths) != len(self.channels):
            raise ValueError("channels and depths must each have a number for every stage")
        if self.T & (self.T - 1):
            raise ValueError(f"a chain's T must be a power of two, not {self.T}")
        if self.embedding_ksize > 3:
            raise ValueError(f"a chain's embedding_ksize is 1 or 3, not {self.embedding_ksize}")
        if self.max_count is None:
            raise ValueError("a chain needs a max_count")
        return self

    @model_validator(mode="after")
    def _check_together(self) -> "Settings":
        if self.detects and any(side % SIDE_MULTIPLE for side in self.input_size):
            size = display(self.input_size)
            raise ValueError(
                f"each side of input_size must be a multiple of {SIDE_MULTIPLE}, not {size}"
            )
        if self.slices not in (1, self.T):
            raise ValueError(f"Ts must be 1 or equal T, which is {self.T}, not {self.Ts}")
        if self.spiking_stem and not self.use_spike:
            raise ValueError("spiking_stem needs a spiking backbone, and use_spike is False")
        if self.readout == "avg" and self.embedding in ("rsnn", "snn"):
            raise ValueError(f"readout must be sum or last for {self.embedding}, not avg")
        if self.embedding_ksize % 2 == 0:
            raise ValueError(f"embedding_ksize must be odd, not {self.embedding_ksize}")
        if self.Tl != 1 and (self.data_name != "gen4" or self.Tl != self.Tm):
            raise ValueError(f"Tl must be 1, or equal Tm for gen4, not {self.Tl}")
        if self.class_names and len(self.class_names) != self.num_classes:
            raise ValueError(
                f"class_names has {len(self.class_names)} names for {self.num_classes} classes"
            )
        if "" in self.class_names or len(set(self.class_names)) < len(self.class_names):
            raise ValueError("class_names has an empty or a repeated name")
        return self


DEFAULTS = Settings.model_construct().model_dump()


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Split `KEY=VALUE` arguments."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not '{assignment}'.")
        values[key.strip()] = value.strip()
    return values


def canonical(values: Mapping[str, Any], known: Iterable[str] = ()) -> dict[str, Any]:
    """Spell each key as `Settings` or `known` does, and refuse any that neither has."""
    names = [*Settings.model_fields, *known]
    spelling = {name.lower(): name for name in names} | _ALIASES
    for key in values:
        if key.lower() not in spelling:
            raise unknown("setting", key, names)
    return {spelling[key.lower()]: value for key, value in values.items()}


def resolve(layers: Mapping[str, Mapping[str, Any]]) -> tuple[Settings, dict[str, str]]:
    """Merge layers, keyed by source with the strongest first. Also give each setting's source."""
    values: dict[str, Any] = {}
    sources = dict.fromkeys(Settings.model_fields, ASSUMED)
    for source, layer in reversed(list(layers.items())):
        for key, value in canonical(layer).items():
            values[key], sources[key] = value, source
    try:
        return Settings(**values), sources
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        origin = f" It came from {sources[str(location[0])]}." if location else ""
        raise UserError(explain(error) + origin) from error


def display(value: Any) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, tuple):
        is_size = len(value) == 2 and isinstance(value[0], int)
        return ("x" if is_size else ",").join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def as_assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={display(value)}" for name, value in values.items())


def describe_architecture(settings: Settings) -> str:
    """The settings that decide a network's size."""
    sizes = "width", "depth", "channels", "depths", "head_channels", "input_size", "num_classes"
    names = (name for name in (*sizes, "use_spike", "T", "Tm", "Ts") if name in settings.relevant)
    return as_assignments({name: getattr(settings, name) for name in names})
