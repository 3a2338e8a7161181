"""Defaults that the command line and the Python API share. It imports nothing, for `--help`."""

EVERY_MS = 50
BOARD = "kapoho-point"
PRICES = "paper"

# A board's power sensors are slow, so it is measured on this many windows, over and over.
REPLAYED_WINDOWS = 16
