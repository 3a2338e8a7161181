"""The largest inputs that are accepted. Each is checked before memory is spent on it."""

MAX_INPUT_SIDE = 4096
MAX_SENSOR_SIDE = 8192
MAX_STEPS = 64
MAX_CLASSES = 4096
MAX_CHANNELS = 1024
MAX_WINDOW_MS = 600_000
MAX_WINDOWS = 10_000_000
MAX_THREADS = 256
# Steps times rows times columns times channels, summed over the layers of one window.
MAX_GRAPH_VALUES = 4_000_000_000
MAX_BUNDLE_BYTES = 2_000_000_000
MAX_CHECKPOINT_BYTES = 4_000_000_000
# Events held at once: those of one window, and those that wait to be put in order.
MAX_HELD_EVENTS = 200_000_000
# With window=0 each window holds all the events before it, so time grows as the length squared.
MAX_WHOLE_RECORDING_MS = 30_000
# Bins times channels times the sensor's pixels.
MAX_BIN_VALUES = 500_000_000
