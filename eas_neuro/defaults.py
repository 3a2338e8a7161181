"""Defaults that the command line and the Python API share. It imports nothing, for `--help`."""

EVERY_MS = 50
BOARD = "kapoho-point"
PRICES = "paper"
