"""What a network's output means. A task decodes it, and owns its loss, its metric and its files.

To add a task, subclass `Task` in a folder here, and list the class in `TASKS`.
"""

from eas_neuro.tasks.arrays import Arrays
from eas_neuro.tasks.base import Metrics, Task
from eas_neuro.tasks.classification import Classification
from eas_neuro.tasks.detection import Detection

TASKS: dict[str, type[Task]] = {
    "detection": Detection,
    "classification": Classification,
    "arrays": Arrays,
}

__all__ = ["TASKS", "Arrays", "Classification", "Detection", "Metrics", "Task"]
