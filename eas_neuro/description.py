"""Building an input specification and a task from flat settings, and showing them flat again."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ConfigDict

from eas_neuro.errors import UserError, unknown
from eas_neuro.events import Sensor
from eas_neuro.events.datasets.published import published_sensor, suited_sets
from eas_neuro.events.spec import InputSpec
from eas_neuro.graph import TensorType
from eas_neuro.settings import Values, build
from eas_neuro.tasks import TASKS, Task

TASK_SETTINGS = ("task", *dict.fromkeys(x for task in TASKS.values() for x in task.model_fields))


class Settings(InputSpec):
    """A read-only view of all of a model's settings, under the flat names that `--set` takes.

    It is the model's input specification, so it serves wherever events are cut into windows. The
    task's settings and the model's own, such as `class_names` and `T`, are attributes too.
    """

    model_config = ConfigDict(extra="allow")

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each class: its own, or else its number."""
        extra = self.model_extra or {}
        return extra.get("class_names") or tuple(map(str, range(extra.get("num_classes", 0))))


def flat_settings(spec: InputSpec, task: Task, configuration: Values) -> dict[str, Any]:
    """Every setting of the three groups, by its name."""
    return {**configuration, **spec.model_dump(), **task_settings(task)}


def task_settings(task: Task) -> dict[str, Any]:
    """The task's name and settings, from which `build_task` makes it again."""
    name = next(name for name, kind in reversed(TASKS.items()) if isinstance(task, kind))
    return {"task": name, **task.model_dump()}


def task_class(name: Any) -> type[Task]:
    if (kind := TASKS.get(str(name).lower())) is None:
        raise unknown("task", str(name), TASKS)
    return kind


def build_task(values: Values, sources: Mapping[str, str]) -> Task:
    """The task that the setting `task` names, with those of the values that belong to it."""
    return build(task_class(values["task"]), values, sources)


def build_input(values: Values, sources: Mapping[str, str], task: Task) -> InputSpec:
    """The input specification, with what the task's classes imply about the model's data.

    Args:
        values: Flat settings. Only a model that follows a published set's conventions has
            `data_name` among them. Any other may be for any set, and for a sensor of its own size.
        sources: Where each came from, for errors.
        task: The model's task.
    """
    spec = build(InputSpec, values, sources)
    task.check_input(spec)
    if "data_name" in values:
        stated = {"data_name": spec.data_name, **task.model_dump()}
        sensor, suited = published_sensor(stated), suited_sets(stated)
    else:
        sensor, suited = Sensor(*spec.input_size[::-1]), suited_sets({})
    return spec.model_copy(
        update={"implied_sensor": sensor and tuple(sensor), "published_sets": suited}
    )


def choose_task(
    stored: Values, given: Values, sources: Mapping[str, str], outputs: Sequence[TensorType]
) -> Task:
    """The task of a network that is built already, once the user's settings are applied.

    Args:
        stored: The name and the settings of the task that it had.
        given: The user's flat settings. Naming its classes makes a network a classifier.
        sources: Where each setting came from, for errors.
        outputs: The network's outputs, which must suit the task.
    """
    name = given.get("task", stored["task"])
    if "class_names" in given and "task" not in given and "class_names" not in stored:
        name = "classification"
    kind = task_class(name)
    for key in sorted((given.keys() & TASK_SETTINGS) - kind.model_fields.keys() - {"task"}):
        raise UserError(f"{key} is not a setting of a network that gives {kind.gives}.")
    task = build(kind, {**kind.implied_settings(outputs), **stored, **given}, sources)
    task.check_outputs(outputs)
    return task
