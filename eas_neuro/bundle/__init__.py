"""The exported detector, and its file. docs/bundle.md describes the format."""

from eas_neuro.bundle.container import is_bundle
from eas_neuro.bundle.contents import Bundle, Sample, read_bundle, write_bundle

SUFFIX = ".eas.h5"

__all__ = ["SUFFIX", "Bundle", "Sample", "is_bundle", "read_bundle", "write_bundle"]
