"""The exported network, and its file. docs/bundle.md describes the format."""

from eas_neuro.bundle.container import is_bundle
from eas_neuro.bundle.contents import Bundle, read_bundle, write_bundle
from eas_neuro.bundle.model import Model
from eas_neuro.bundle.provenance import LayerLoss, Provenance
from eas_neuro.bundle.samples import RandomSample, Sample

SUFFIX = ".eas.h5"

__all__ = [
    "SUFFIX",
    "Bundle",
    "LayerLoss",
    "Model",
    "Provenance",
    "RandomSample",
    "Sample",
    "is_bundle",
    "read_bundle",
    "write_bundle",
]
