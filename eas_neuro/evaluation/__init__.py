"""Scoring a model on a split."""

from eas_neuro.evaluation.cache import default_folder
from eas_neuro.evaluation.evaluating import Evaluation, evaluate

__all__ = ["Evaluation", "default_folder", "evaluate"]
