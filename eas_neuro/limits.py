"""The largest inputs that are accepted. Each is checked before memory is spent on it."""

MAX_INPUT_SIDE = 4096
MAX_SENSOR_SIDE = 8192
MAX_STEPS = 64
MAX_CLASSES = 4096
MAX_WINDOW_MS = 600_000
MAX_WINDOWS = 10_000_000
MAX_THREADS = 256
# Steps times rows times columns times channels, summed over the layers of one window.
MAX_GRAPH_VALUES = 4_000_000_000
MAX_BUNDLE_BYTES = 2_000_000_000
MAX_CHECKPOINT_BYTES = 4_000_000_000
