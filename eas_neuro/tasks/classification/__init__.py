"""Classification: one class for each window."""

from eas_neuro.tasks.classification.scoring import ClassificationMetrics
from eas_neuro.tasks.classification.task import Classification

__all__ = ["Classification", "ClassificationMetrics"]
