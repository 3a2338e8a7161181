"""From the user's batches to calls of the module, and to their numbers of samples and steps."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import Dataset, IterableDataset

from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.profiling.isolation import required_arguments
from eas_neuro.frontends.pytorch.profiling.libraries import is_batch_first, is_squeezed

_WHAT_TO_GIVE = "Give a tensor that the module takes, or an iterable of them, such as a DataLoader"


@dataclass(frozen=True)
class ModuleInput:
    """The arguments of one call, and what the first tensor among them shows.

    Attributes:
        shape: That tensor's shape.
        axis: Its batch axis.
        samples: The number of samples.
        steps: The length of its time axis, or None if it seems to have none.
    """

    arguments: tuple
    keywords: dict[str, Any]
    shape: tuple[int, ...]
    axis: int
    samples: int
    steps: int | None

    @property
    def reading(self) -> str:
        """How its axes were read, for messages."""
        steps = f"{self.steps} steps of " if self.steps else ""
        return f"{list(self.shape)} was read as {steps}{self.samples} samples"

    def call(self, step: int | None = None) -> tuple[tuple, dict[str, Any]]:
        """The arguments and keywords of the whole batch, or of one step if it has a time axis.

        They are copies, because a module may change its input in place.
        """

        def part(x: Tensor) -> Tensor:
            timed = step is not None and self.steps and x.shape[:2] == self.shape[:2]
            return (x.select(1 - self.axis, step or 0) if timed else x).clone()

        return tree_map_only(Tensor, part, (self.arguments, self.keywords))


class BatchReader:
    """Prepares batches for a module: it drops labels, and copies tensors to the module's device.

    Args:
        module: The module that will be called.
        batch_axis: The input's batch axis, or None to follow the shape.
    """

    def __init__(self, module: nn.Module, batch_axis: int | None) -> None:
        self._axis = batch_axis
        self._count = max(required_arguments(module.forward), 1)
        self._names = list(inspect.signature(module.forward).parameters)
        tensors = chain(module.parameters(), module.buffers())
        self._like = next((x for x in tensors if x.is_floating_point()), None)
        parts = list(module.modules())
        self._takes_indices = any(isinstance(x, nn.Embedding | nn.EmbeddingBag) for x in parts)
        self._batch_first = any(map(is_batch_first, parts))
        self._squeezed: Any = next(filter(is_squeezed, parts), None)

    def read(self, batches: Any) -> Iterator[ModuleInput]:
        """Each batch that holds a sample.

        Raises:
            UserError: `batches` is not a tensor or an iterable of batches, or a batch is unusable.
        """
        if isinstance(batches, Dataset) and not isinstance(batches, IterableDataset):
            raise UserError("A Dataset holds single samples. Wrap it in a DataLoader.")
        if isinstance(batches, Tensor | np.ndarray | Mapping):
            batches = [batches]
        elif isinstance(batches, str | PathLike) or not isinstance(batches, Iterable):
            raise UserError(
                f"A module is profiled on its own input. {_WHAT_TO_GIVE}. To profile it on a "
                "recording, export it first."
            )
        for batch in batches:
            if (prepared := self._prepare(batch)).samples:
                yield prepared

    def _prepare(self, batch: Any) -> ModuleInput:
        call = self._as_call(batch)
        kinds = Tensor, np.ndarray
        first = next((x for x in tree_leaves(call) if isinstance(x, kinds)), None)
        if first is None or not first.ndim:
            raise UserError(f"A batch is a {type(batch).__name__}, with no input. {_WHAT_TO_GIVE}.")
        arguments, keywords = tree_map_only(kinds, lambda x: self._moved(x, x is first), call)
        prepared = ModuleInput(arguments, keywords, tuple(first.shape), *self._axes(first.shape))
        if self._axis is None and prepared.axis and isinstance(batch, tuple | list):
            _check_labels(prepared, batch[1:])
        return prepared

    def _as_call(self, batch: Any) -> tuple[tuple, dict[str, Any]]:
        if isinstance(batch, Mapping) and self._names and self._names[0] in batch:
            return (), {name: batch[name] for name in self._names if name in batch}
        if not isinstance(batch, tuple | list):
            return (batch,), {}
        shapes = {getattr(x, "shape", None) for x in batch}
        if self._count == 1 and len(batch) > 2 and len(shapes) == 1:  # A list of frames.
            return (batch,), {}
        return tuple(batch[: self._count]), {}

    def _moved(self, value: Any, is_input: bool) -> Tensor:
        """A tensor on the module's device, and of its type."""
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "buif":
                raise UserError(f"A batch must hold numbers, not {value.dtype}. Bin events first.")
            value = torch.from_numpy(value.copy())
        if (like := self._like) is None:
            return value.detach()
        as_float = value.is_floating_point() or (is_input and not self._takes_indices)
        return value.detach().to(like.device, like.dtype if as_float else None)

    def _axes(self, shape: tuple[int, ...]) -> tuple[int, int, int | None]:
        """The batch axis, the samples and the steps."""
        has_time = len(shape) in (3, 5)
        if self._axis is not None and not -len(shape) <= self._axis < len(shape):
            raise UserError(f"batch_axis is {self._axis}, and a batch has the shape {list(shape)}.")
        if self._axis is None and len(shape) not in (2, 3, 4, 5):
            raise UserError(
                f"A batch has the shape {list(shape)}. Give batch_axis, or use [T, N, C, H, W], "
                "[T, N, C], [N, C, H, W] or [N, C]."
            )
        default = int(has_time and not self._batch_first)
        axis = default if self._axis is None else self._axis % len(shape)
        if self._squeezed and not has_time and axis == 0:
            samples, steps = self._squeezed.batch_size, self._squeezed.num_timesteps
            samples = samples if samples > 0 else shape[0] // steps
            return axis, samples, shape[0] // max(samples, 1)
        if axis == 1 and len(shape) > 2:
            return axis, shape[1], shape[0]
        timed = axis == 0 and (has_time or (self._batch_first and len(shape) > 2))
        return axis, shape[axis], shape[1] if timed else None


def _check_labels(batch: ModuleInput, others: Iterable[Any]) -> None:
    """Refuse to read time first where the labels put the samples there, as a DataLoader does."""
    if batch.steps != batch.samples and any(
        getattr(x, "shape", None) == (batch.steps,) for x in others
    ):
        raise UserError(
            f"{batch.reading}, but it comes with {batch.steps} labels. Give batch_axis=0 if the "
            "samples come first, or batch_axis=1 if that reading is right."
        )
