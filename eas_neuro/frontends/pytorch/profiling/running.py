"""Calling a module on its batches: once for each, or once for each step if it takes only one."""

from typing import Any

from torch import nn

from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.profiling.batches import ModuleInput
from eas_neuro.frontends.pytorch.profiling.isolation import passes_state, rewinder
from eas_neuro.frontends.pytorch.profiling.observer import ModuleObserver
from eas_neuro.frontends.pytorch.profiling.steps import check_batch_axis, check_neuron_axes
from eas_neuro.frontends.pytorch.profiling.time_axes import NeuronSteps, neuron_steps


class BatchRunner:
    """Runs a borrowed module on each batch, from rest. The first shows how it must be called.

    Args:
        module: The module.
        steps: The number of time steps, if the user has stated it.
        stated_axis: Whether the user has stated the batch axis.

    Attributes:
        observer: Counts what the module does.
    """

    def __init__(self, module: nn.Module, steps: int | None, stated_axis: bool) -> None:
        self._name, self._passes_state = type(module).__name__, passes_state(module)
        self._steps, self._stated_axis = steps, stated_axis
        self.observer = ModuleObserver(module)
        self._rewind = rewinder(module)
        self._stepwise: bool | None = None

    def run(self, batch: ModuleInput) -> None:
        """Run all the steps of a batch.

        Raises:
            UserError: The module fails, or the batch's steps or samples are not known.
        """
        if self._stepwise is None:
            self._stepwise = self._run_first(batch)
        elif self._stepwise:
            self._run_steps(batch)
        else:
            self._check_axis(batch, self._run_whole(batch), [])

    def _run_first(self, batch: ModuleInput) -> bool:
        """Run the first batch, and say whether the module takes one step in a call."""
        try:
            result = self._run_whole(batch)
        except UserError:
            if not self._runs_in_steps(batch):
                raise
            self._check_time_axis(batch)
            return True
        neurons = self._neurons()
        if self._steps != 1 and any(x.one_step for x in neurons) and self._ran_steps(1, neurons):
            self._check_time_axis(batch)
            if batch.steps != 1:
                self.observer.forget()
                self._run_steps(batch)
                return True
        self._check_axis(batch, result, neurons)
        return False

    def _check_time_axis(self, batch: ModuleInput) -> None:
        """Doubt one step of several samples, since a module that takes one step shows no axes."""
        if batch.steps == 1 < batch.samples and not (self._stated_axis or self._steps):
            raise UserError(
                f"{self._name} runs one step in a call, and {list(batch.shape)} has one entry on "
                "its first axis. Give batch_axis=0 if that is the batch, or 1 if it is time."
            )

    def _runs_in_steps(self, batch: ModuleInput) -> bool:
        """Whether a module that fails on the whole batch takes it step by step."""
        if not batch.steps:
            return False
        self.observer.forget()
        try:
            self._run_steps(batch)
        except UserError:
            return False
        return self._ran_steps(batch.steps, self._neurons())

    def _ran_steps(self, steps: int, neurons: list[NeuronSteps]) -> bool:
        """Whether the neurons advanced by one step in each of so many calls of the module."""
        calls = {call.calls for call in self.observer.top.neurons()}
        return calls == {steps} and not any(x.sizes for x in neurons)

    def _neurons(self) -> list[NeuronSteps]:
        self.observer.flush()
        return list(neuron_steps(self.observer, self._rewind))

    def _check_axis(self, batch: ModuleInput, result: Any, neurons: list[NeuronSteps]) -> None:
        if self._steps != 1:
            check_neuron_axes(batch, neurons)
            if not self._stated_axis:
                check_batch_axis(self.observer, batch, result)

    def _run_whole(self, batch: ModuleInput) -> Any:
        self._rewind()
        return self._call(batch, *batch.call())

    def _run_steps(self, batch: ModuleInput) -> None:
        """Call the module on each step of the batch, or `T` times on a static one."""
        if not (steps := batch.steps or self._steps):
            raise UserError(
                f"{self._name} runs one step in a call, and {list(batch.shape)} has no time axis. "
                "Give all the steps, as [T, N, ...], or give T to repeat this input so many times."
            )
        if self._steps not in (None, steps):
            raise UserError(f"T is {self._steps}, but {batch.reading}. Check T and batch_axis.")
        self._rewind()
        state: dict[str, Any] = {}
        for step in range(steps):
            arguments, keywords = batch.call(step)
            result = self._call(batch, arguments, keywords | state)
            if self._passes_state and isinstance(result, tuple | list):
                state = {"state": result[-1]}

    def _call(self, batch: ModuleInput, arguments: tuple, keywords: dict[str, Any]) -> Any:
        try:
            return self.observer.run(arguments, keywords)
        except Exception as error:
            raise UserError(
                f"{self._name} fails on a batch of the shape {list(batch.shape)}, in evaluation "
                "mode. Give batches exactly as it is called, and give neurons that keep their "
                f"state a reset() method.\n{type(error).__name__}: {error}"
            ) from error
