"""Small seeded graphs that have every kind of node, with constants chosen to make layers fire."""

from dataclasses import replace

import numpy as np

from eas_neuro import graph as op


def random_filter(rng, reads, channels, size, stride=1, padding=None, strength=1.0):
    weights = rng.integers(-127, 128, (channels, size, size, reads)).astype(np.int8)
    gain = rng.integers(1, 4, channels).astype(np.int32)
    shift = round(np.log2(150 * size * reads**0.5 / strength))
    bias = (rng.integers(-40, 40, channels) << shift).astype(np.int32)
    margin = size // 2 if padding is None else padding
    return op.QuantizedConv(weights, gain, bias, shift, stride=(stride,) * 2, padding=(margin,) * 2)


def random_neurons(rng, channels, spread):
    """Neurons that fire now and then on currents of about `spread`."""
    decay = int(rng.integers(1000, 3800))
    threshold = rng.uniform(0.4, 1.0, channels) * spread
    return op.SoftLIF(
        decay=decay,
        bias=(rng.uniform(-0.2, 0.6, channels) * spread).astype(np.int32) // 32 * 32,
        reset=(threshold * decay / 4096).astype(np.int32) // 16 * 16,
        threshold=(64 * threshold).astype(np.int32) // 128 * 128,
    )


def random_hard_neurons(rng, channels, spread):
    bias = (rng.uniform(-0.2, 0.6, channels) * spread).clip(-4095, 4095).astype(np.int32)
    decay = int(rng.choice([rng.integers(1, 4096), 4096]))
    return op.HardLIF(decay, bias, int(rng.uniform(0.4, 1.0) * spread))


def random_current_neurons(rng, channels, spread):
    """Current-based neurons. Their own bias is never positive, so they may feed a soft reset."""
    biases = (rng.uniform(-0.1, 0.3, channels) * spread).astype(np.int32) // 16 * 16
    return op.HardLIF(
        decay=int(rng.integers(1000, 4096)),
        bias=-rng.integers(0, 20, channels, np.int32),
        threshold=int(rng.uniform(0.6, 1.5) * spread),
        current_decay=int(rng.integers(1000, 4096)),
        current_bias=biases if rng.integers(4) else None,
    )


NEURONS = {"hard": random_hard_neurons, "soft": random_neurons, "cuba": random_current_neurons}


def random_synapses(rng, reads, channels, kernel=1, stride=1, padding=None, bits=8, **options):
    """Sizes are numbers or pairs. The default padding is half the kernel.

    As the chip requires, a convolution's weights are even unless they have an exponent.
    """
    kernel, stride = (tuple(np.broadcast_to(size, 2).tolist()) for size in (kernel, stride))
    padding = np.array(kernel) // 2 if padding is None else np.broadcast_to(padding, 2)
    unused = max(8 - bits, not (options.get("dense") or options.get("exponent")))
    shape = channels, *kernel, reads // options.get("groups", 1)
    weights = rng.integers(-128, 128, shape) >> unused << unused
    layout = {"stride": stride, "padding": tuple(padding.tolist())}
    return op.Synapses(weights.astype(np.int8), bits, **layout, **options)


def fixed_input(bins, height, width, channels):
    return op.Input("bins", "sampler", (), op.TensorType(bins, height, width, channels).fixed())


def random_sampler(rng, channels, slices):
    kind = rng.choice(["arsnn", "arsnn", "rsnn", "snn"]) if slices == 1 else "arsnn"
    depth, size = rng.integers(1, 3), int(rng.choice([1, 3, 5]))
    wide = channels if kind == "snn" else 2 * channels

    def stack(strength):
        reads = [channels] + [wide] * (depth - 1)
        return tuple(random_filter(rng, count, wide, size, strength=strength) for count in reads)

    return op.QuantizedSampler(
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
    shape, rng = graph.input.shape, np.random.default_rng(seed)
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
        fixed_input(int(rng.integers(2, 6)), *size, reads),
        random_sampler(rng, reads, slices),
        op.Layer("stem", "backbone", ("sampler",), (stem,), None, "silu"),
        op.Layer("encoder", "backbone", ("stem",), (encoder,), random_neurons(rng, channels, 120)),
    ]

    def conv(name, stage, source, width, kernel=1, stride=1):
        synapses = random_synapses(rng, width * channels, channels, kernel, stride, bits=bits)
        neurons = random_neurons(rng, channels, 35 * kernel * (width * channels) ** 0.5)
        nodes.append(op.Layer(name, stage, (source,), (synapses,), neurons))

    conv("main", "backbone", "encoder", 1)
    conv("branch", "backbone", "main", 1, 3)
    nodes.append(op.Add("sum", "backbone", ("main", "branch")))
    conv("second_branch", "backbone", "sum", 1)
    nodes.append(op.Add("second_sum", "backbone", ("sum", "second_branch")))
    nodes.append(op.Concat("joined", "backbone", ("second_sum", "encoder")))
    conv("fine", "backbone", "joined", 2)
    conv("down", "backbone", "fine", 1, 3, 2)
    same = op.Geometry((3, 3), padding=(1, 1))
    nodes.append(op.Pool("pool", "backbone", ("down",), "max", same))
    nodes.append(op.Pool("wide_pool", "backbone", ("pool",), "max", same))
    nodes.append(op.Concat("pyramid", "backbone", ("down", "pool", "wide_pool")))
    conv("coarse", "backbone", "pyramid", 3)
    conv("lateral", "fpn", "coarse", 1)
    nodes.append(op.Upsample("up", "fpn", ("lateral",)))
    nodes.append(op.Concat("merged", "fpn", ("up", "fine")))
    conv("output", "fpn", "merged", 2)
    nodes += [op.TimeSum(f"{name}.count", "fpn", (name,), True) for name in ("output", "lateral")]
    return op.Graph(tuple(nodes), ("output.count", "lateral.count"), steps)


def random_network(seed, steps=None, resets=("hard", "soft"), channels=None, groups=1):
    """Counts into layers of any geometry: pooling, a shortcut, dense layers and an integrator.

    `resets` has the keys of `NEURONS` to choose from. `groups` must divide `channels`.
    """
    rng = np.random.default_rng(seed)
    steps, channels = steps or int(rng.integers(1, 6)), channels or int(rng.integers(3, 8))
    height, width = (2 * rng.integers(7, 10, 2)).tolist()
    counts = op.TensorType(steps, height, width, 2).counting(int(rng.choice([1, 3])))
    nodes = [op.Input("input", "backbone", (), counts)]

    def edge(name):
        return op.Graph(tuple(nodes), (name,), steps).edges[name]

    def add(kind, name, sources, *fields):
        nodes.append(kind(name, "backbone", tuple(sources.split()), *fields))

    def synapses(source, *geometry, **options):
        return random_synapses(rng, edge(source).channels, channels, *geometry, **options)

    def layer(name, sources, *connections):
        spread = 25 * sum(c.weights[0].size * 4**c.exponent for c in connections) ** 0.5
        add(
            op.Layer, name, sources, connections, NEURONS[rng.choice(resets)](rng, channels, spread)
        )

    def pair(low, high):
        return tuple(rng.integers(low, high, 2).tolist())

    first = "input"
    if seed % 2:
        add(op.SpaceToDepth, first := "held", "input", 2)
    layer("first", first, synapses(first, pair(1, 5), pair(1, 3 - seed % 2), pair(0, 3)))
    layer("branch", "first", synapses("first", 3, groups=groups))
    shortcut = op.Synapses(np.eye(channels, dtype=np.int8)[:, None, None] * 40, exponent=1)
    layer("residual", "branch first", synapses("branch", (1, 3), groups=groups), shortcut)
    add(op.Add, "sum", "residual first")
    add(op.Pool, "max", "residual", "max", op.Geometry((3, 2), (2, 2), (1, 0)))
    add(op.Pool, "summed", "sum", "sum", op.Geometry((2, 2), (2, 2)))
    add(op.Pool, "averaged", "branch", "avg", op.Geometry((3, 3), pair(1, 3), (1, 1)))
    add(op.Upsample, "up", "max", pair(1, 4))
    layer("after_up", "up", synapses("up", 2, 3, groups=groups))
    layer("after_sum", "summed", synapses("summed", 3, groups=groups))
    layer("after_average", "averaged", synapses("averaged", 2))
    ends = "after_up", "after_sum", "after_average"
    dense = (synapses(name, edge(name).shape[1:3], 1, 0, dense=True) for name in ends)
    layer("dense", " ".join(ends), *dense)
    integrator = op.Accumulator(int(rng.integers(3000, 4097)), np.arange(channels, dtype=np.int32))
    if "cuba" in resets:
        integrator = replace(integrator, current_decay=3000, current_bias=2 - integrator.bias)
    add(op.Layer, "integrator", "dense", (synapses("dense", dense=True),), integrator)
    add(op.TimeSum, "after_sum.count", "after_sum", True)
    return op.Graph(tuple(nodes), ("integrator", "after_sum.count", "dense"), steps)
