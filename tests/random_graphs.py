"""Small seeded graphs that have every kind of node, with constants chosen to make layers fire."""

import numpy as np

from eas_neuro import graph as op


def random_filter(rng, reads, channels, size, stride=1, padding=None, strength=1.0):
    weights = rng.integers(-127, 128, (channels, size, size, reads)).astype(np.int8)
    gain = rng.integers(1, 4, channels).astype(np.int32)
    shift = round(np.log2(150 * size * reads**0.5 / strength))
    bias = (rng.integers(-40, 40, channels) << shift).astype(np.int32)
    return op.Filter(weights, gain, bias, shift, stride, size // 2 if padding is None else padding)


def random_neurons(rng, channels, spread):
    """Neurons that fire now and then on currents of about `spread`."""
    decay = int(rng.integers(1000, 3800))
    threshold = rng.uniform(0.4, 1.0, channels) * spread
    return op.Neurons(
        decay=decay,
        bias=(rng.uniform(-0.2, 0.6, channels) * spread).astype(np.int32) // 32 * 32,
        reset=(threshold * decay / 4096).astype(np.int32) // 16 * 16,
        threshold=(64 * threshold).astype(np.int32) // 128 * 128,
    )


def random_sampler(rng, channels, slices):
    kind = rng.choice(["arsnn", "arsnn", "rsnn", "snn"]) if slices == 1 else "arsnn"
    depth, size = rng.integers(1, 3), int(rng.choice([1, 3, 5]))
    wide = channels if kind == "snn" else 2 * channels

    def stack(strength):
        reads = [channels] + [wide] * (depth - 1)
        return tuple(random_filter(rng, count, wide, size, strength=strength) for count in reads)

    return op.Sampler(
        "sampler",
        "sampler",
        ("bins",),
        input_stack=stack(1.5),
        spike_stack=() if kind == "snn" else stack(1.0),
        leak=int(rng.integers(1000, 4000)) if kind == "snn" else None,
        threshold=int(rng.choice([128, 256])),
        reset=[0, None, -30][rng.integers(3)],
        readout=str(rng.choice(["sum", "avg", "last"])),
        adaptive=kind == "arsnn",
        flush=bool(rng.integers(2)),
        rectify=bool(rng.integers(2)),
        slices=slices,
    )


def random_bins(graph, seed, rate=0.8):
    node, rng = graph.input, np.random.default_rng(seed)
    shape = (node.bins, node.channels, node.height, node.width)
    return (rng.poisson(rate, shape) * rng.uniform(0.7, 1.3, shape)).astype(np.float32)


def random_graph(seed, steps=None, size=(16, 24), channels=None, bits=8):
    """A YOLOX in miniature. `size` must be a multiple of 8."""
    rng = np.random.default_rng(seed)
    steps = steps or int(rng.integers(1, 6))
    channels = channels or int(rng.integers(3, 8))
    reads, slices = int(rng.choice([1, 2, 2, 4])), int(rng.choice([1, steps]))
    stem = random_filter(rng, reads, channels, 6, 2, 2, strength=2)
    encoder = random_filter(rng, channels, channels, 3, 2, strength=2)
    nodes = [
        op.Input("bins", "sampler", (), int(rng.integers(2, 6)), *size, reads),
        random_sampler(rng, reads, slices),
        op.RealConv("stem", "backbone", ("sampler",), stem, "silu"),
        op.Encoder("encoder", "backbone", ("stem",), encoder, random_neurons(rng, channels, 120)),
    ]

    def conv(name, stage, source, width, kernel=1, stride=1):
        weights = rng.integers(-128, 128, (channels, kernel, kernel, width * channels))
        weights = (weights >> (8 - bits) << (8 - bits)).astype(np.int8)
        neurons = random_neurons(rng, channels, 35 * kernel * (width * channels) ** 0.5)
        nodes.append(op.SpikingConv(name, stage, (source,), weights, stride, bits, neurons))

    conv("main", "backbone", "encoder", 1)
    conv("branch", "backbone", "main", 1, 3)
    nodes.append(op.Add("sum", "backbone", ("main", "branch")))
    conv("second_branch", "backbone", "sum", 1)
    nodes.append(op.Add("second_sum", "backbone", ("sum", "second_branch")))
    nodes.append(op.Concat("joined", "backbone", ("second_sum", "encoder")))
    conv("fine", "backbone", "joined", 2)
    conv("down", "backbone", "fine", 1, 3, 2)
    nodes.append(op.MaxPool("pool", "backbone", ("down",), 3))
    nodes.append(op.MaxPool("wide_pool", "backbone", ("pool",), 3))
    nodes.append(op.Concat("pyramid", "backbone", ("down", "pool", "wide_pool")))
    conv("coarse", "backbone", "pyramid", 3)
    conv("lateral", "fpn", "coarse", 1)
    nodes.append(op.Upsample("up", "fpn", ("lateral",)))
    nodes.append(op.Concat("merged", "fpn", ("up", "fine")))
    conv("output", "fpn", "merged", 2)
    nodes += [op.Count(f"{name}.count", "fpn", (name,)) for name in ("output", "lateral")]
    return op.Graph(tuple(nodes), ("output.count", "lateral.count"), steps)
