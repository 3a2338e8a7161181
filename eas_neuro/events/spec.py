"""The input specification: how events become the array that a network reads."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from eas_neuro.limits import MAX_INPUT_SIDE, MAX_SENSOR_SIDE, MAX_WINDOW_MS
from eas_neuro.settings import OrNone, SettingGroup, Steps, size_reader

CHANNELS_OF_AGGREGATION = {"micro_sum": 2, "voxel_grid": 1, "timesurface": 2, "voxel_cube": 4}

Filter = Literal["nearest", "linear", "cubic", "sum"]
_Side = Annotated[int, Field(ge=1, le=MAX_INPUT_SIDE)]
_SensorSide = Annotated[int, Field(ge=1, le=MAX_SENSOR_SIDE)]
_SensorSize = Annotated[tuple[_SensorSide, _SensorSide], size_reader("WIDTHxHEIGHT")]
_Aggregation = Annotated[
    Literal["micro_sum", "voxel_grid", "timesurface", "voxel_cube"],
    # The authors' 1Mpx loader has another name for the same bins.
    BeforeValidator(lambda name: "micro_sum" if name == "event_sum" else name),
]


class InputSpec(SettingGroup):
    """How a window of events is cut, binned and resized. The defaults are the paper's, for Gen1.

    Attributes:
        window: Minus the window's length in milliseconds, or 0 for the whole recording.
        Tm: The number of time bins.
        Tl: If above 1, each bin is one of RVT's 50 ms histograms.
        binning: "fixed" bins divide the window. "stretched" ones divide the time from its first
            event to its last, as the authors of EAS-SNN do.
        aggregation: The representation of the events in a bin.
        input_size: The network's height and width.
        resize: The filter that fits the sensor to that size. "sum" adds each event to its cell.
            None is the filter that the authors of EAS-SNN use for `data_name`.
        whole_zoom: Whether a small sensor is enlarged only by a whole factor, and else padded.
        centred: Whether the events of a sample are moved to the middle of the sensor.
        max_count: The count at which a pixel of a bin is clipped, if the input is counts.
        saturates: Whether the network was trained on clipped input, so that clipping is no fault.
        data_name: The published data set whose conventions the bins follow.
        sensor: The width and height of the camera in training, for files that state no size.
        implied_sensor: The size that stands in where `sensor` is not recorded.
        published_sets: The `data_name` of each published data set that the network may be for.
    """

    window: int = Field(-200, ge=-MAX_WINDOW_MS)
    Tm: Steps = 4
    Tl: Steps = 1
    binning: Literal["stretched", "fixed"] = "stretched"
    aggregation: _Aggregation = "micro_sum"
    measure: Literal["count"] = "count"

    input_size: Annotated[tuple[_Side, _Side], size_reader("HEIGHTxWIDTH")] = (640, 640)
    resize: Annotated[Filter | None, OrNone] = None
    whole_zoom: bool = False
    centred: bool = False
    max_count: Annotated[Annotated[int, Field(ge=1, le=255)] | None, OrNone] = None
    saturates: bool = True

    data_name: Literal["gen1", "gen4", "n-caltech"] = "gen1"
    sensor: Annotated[_SensorSize | None, OrNone] = None
    implied_sensor: _SensorSize | None = None
    published_sets: tuple[str, ...] = ("gen1",)

    @property
    def in_dim(self) -> int:
        """The number of channels in a bin."""
        return CHANNELS_OF_AGGREGATION[self.aggregation]

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: int) -> int:
        if window > 0:
            raise ValueError(f"it is minus the length in milliseconds, so give window=-{window}")
        return window

    @model_validator(mode="after")
    def _check_histograms(self) -> "InputSpec":
        if self.Tl != 1 and (self.data_name != "gen4" or self.Tl != self.Tm):
            raise ValueError(f"Tl must be 1, or equal Tm for gen4, not {self.Tl}")
        return self
