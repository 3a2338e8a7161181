"""The interface of a model's configuration, which is all that generic code knows of a model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from pydantic import Field, model_validator

from eas_neuro import graph as op
from eas_neuro.description import (
    TASK_SETTINGS,
    Settings,
    build_input,
    build_task,
    flat_settings,
    task_settings,
)
from eas_neuro.errors import UserError
from eas_neuro.events.spec import InputSpec
from eas_neuro.models.layers import STRIDES, LayerSpec
from eas_neuro.models.outputs import ModelOutput, YoloxRows
from eas_neuro.models.weights import Weights
from eas_neuro.settings import (
    ASSUMED,
    Layers,
    SettingGroup,
    Steps,
    Values,
    as_assignments,
    build,
    display,
    merge,
)
from eas_neuro.tasks import Task

if TYPE_CHECKING:
    from torch import Tensor, nn

Activation = Literal["silu", "relu", "lrelu"]
Config = TypeVar("Config", bound="ModelConfig")
SIDE_MULTIPLE = STRIDES[-1]


class ModelConfig(SettingGroup):
    """A model's own settings, with the input specification and the task that it was built for.

    A subclass adds its settings as fields, and says how they become layers.

    Attributes:
        T: The number of time steps in a window.
        alpha: The sharpness of the surrogate gradient. It changes only training.
        architecture: The value of the setting that chooses this class.
        input_settings: The fields of `InputSpec` that users may set.
        shared_defaults: Its defaults for the input specification and the task, where they differ.
        size_settings: The settings that decide the network's size.
        tasks: The names of the tasks for which it has a head.
    """

    architecture: ClassVar[str]
    input_settings: ClassVar[tuple[str, ...]]
    shared_defaults: ClassVar[Values] = {}
    size_settings: ClassVar[tuple[str, ...]] = ()
    tasks: ClassVar[tuple[str, ...]] = ("detection",)

    input: InputSpec
    task: Task
    T: Steps = 3
    alpha: float = Field(2.0, gt=0)

    @classmethod
    def names(cls) -> tuple[str, ...]:
        """The flat settings that it takes, with those of any task."""
        own = (name for name in cls.model_fields if name not in ("input", "task"))
        return ("architecture", *own, *cls.input_settings, *TASK_SETTINGS)

    @classmethod
    def resolve(
        cls: type[Config], layers: Layers, known: Iterable[str] = ()
    ) -> tuple[Config, dict[str, str]]:
        """Merge flat settings, and give this configuration and the source of each setting.

        `known` names other architectures' settings, so that the refusal of one can say so.
        """
        stated, sources = merge(layers, [*cls.names(), *known])
        values = {"task": cls.tasks[0], "data_name": "gen1", **cls.shared_defaults, **stated}
        if str(values["task"]).lower() not in cls.tasks:
            raise UserError(
                f"The {cls.architecture} architecture serves {' and '.join(cls.tasks)}, not "
                f"{values['task']}."
            )
        task = build_task(values, sources)
        parts = {"input": build_input(values, sources, task), "task": task}
        config = build(cls, values | parts, sources)
        for name in sorted(stated.keys() - config.values().keys()):
            raise UserError(
                f"{name} is not a setting of the {cls.architecture} architecture, for "
                f"{values['task']}."
            )
        return config, {name: sources.get(name, ASSUMED) for name in config.values()}

    @classmethod
    def recognizes(cls, state: Mapping[str, "Tensor"]) -> bool:
        """Whether the keys of a state dict show that it is of this architecture."""
        return False

    @classmethod
    def for_weights(
        cls, state: Mapping[str, "Tensor"], overrides: Values, recorded: Layers, path: Path | None
    ) -> tuple["ModelConfig", dict[str, str]]:
        """Give the configuration of a checkpoint's weights, and the source of each setting.

        Args:
            state: The weights.
            overrides: The user's settings.
            recorded: The settings that the checkpoint or its module records, by source.
            path: The checkpoint's file, or None for a live module.

        Raises:
            UserError: A setting that changes results is unknown, or contradicts the weights.
        """
        raise NotImplementedError

    @classmethod
    def ignores(cls, key: str) -> bool:
        """Whether a checkpoint may hold a weight of this name that the network does not have."""
        return False

    @property
    def own_values(self) -> dict[str, Any]:
        """Its own settings, without those of the input specification and the task."""
        return {"architecture": self.architecture, **self.model_dump(exclude={"input", "task"})}

    def values(self) -> dict[str, Any]:
        """Every flat setting, from which `resolve` makes it again."""
        spec = self.input.model_dump(include=set(self.input_settings))
        return self.own_values | spec | task_settings(self.task)

    def changed(self: Config, **settings: Any) -> Config:
        """A copy with other values for these flat settings."""
        return self.resolve({"the changes": settings, "the model": self.values()})[0]

    @property
    def settings(self) -> Settings:
        """All of its settings, as attributes under their flat names."""
        return Settings.model_construct(**flat_settings(self.input, self.task, self.own_values))

    @property
    def trained_with(self) -> list[str]:
        """The settings that must be as in training, and that the weights do not show."""
        return []

    def describe(self) -> str:
        """The settings that decide the network's size, as `--set` takes them."""
        values = self.values()
        return as_assignments({name: values[name] for name in self.size_settings if name in values})

    def layers(self) -> list[LayerSpec]:
        """Every layer in running order. The first reads `SLICES`, which the input module gives."""
        raise NotImplementedError

    @property
    def output(self) -> ModelOutput:
        """How its `predict` layers become the output that its task decodes."""
        return YoloxRows()

    def input_ops(self, weights: Weights) -> list[op.Node]:
        """The float graph's input, and the ops that take it to `SLICES`."""
        raise NotImplementedError

    def input_module(self) -> "nn.Module":
        """The torch module that does the same. It takes bins [Tm, B, C, H, W], gives `Sampled`."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _check_size(self) -> "ModelConfig":
        if any(side % SIDE_MULTIPLE for side in self.input.input_size):
            size = display(self.input.input_size)
            raise ValueError(
                f"each side of input_size must be a multiple of {SIDE_MULTIPLE}, not {size}"
            )
        return self
