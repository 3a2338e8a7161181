"""Defaults that the command line and the Python API share. It imports nothing, for `--help`."""

EVERY_MS = 50
BOARD = "kapoho-point"
ENERGY_MODEL = "paper"
# Boxes that score less count for mAP, but are left out of pictures and comparisons.
CONFIDENT = 0.3
# What `optimize` aims at: one chip, and an energy model that counts memory and neurons.
STUDENT_BOARD, STUDENT_ENERGY_MODEL = "oheo-gulch", "int8-memory"

# A board's power sensors are slow, so it is measured on this many windows, over and over.
REPLAYED_WINDOWS = 16
