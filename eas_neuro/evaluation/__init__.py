"""Scoring a model on a split."""

from eas_neuro.evaluation.evaluating import Evaluation, evaluate
from eas_neuro.evaluation.kept import default_folder

__all__ = ["Evaluation", "default_folder", "evaluate"]
