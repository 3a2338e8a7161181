"""SpikingJelly networks to import: random ones, and a YOLOX in the authors' style."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

from eas_neuro.models import configure


class Net(nn.Module):
    """The named modules, with `forward(self, x)` as its pass."""

    def __init__(self, forward, **modules):
        super().__init__()
        self.steps = forward
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.steps(self, x)


def multi_step(*modules):
    network = nn.Sequential(*modules) if modules[1:] else modules[0]
    functional.set_step_mode(network, "m")
    return network


def spikes(*shape, seed=0, rate=0.3):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < rate).float()


@torch.no_grad()
def run(module, x):
    """The module's output from rest, and the spikes of each layer of multi-step neurons."""
    fired, hooks = {}, []
    for name, part in module.named_modules():
        if isinstance(part, neuron.BaseNode):
            keep = lambda _, __, y, name=name: fired.update({name: y.numpy().copy()})  # noqa: E731
            hooks += [part.register_forward_hook(keep)] if part.step_mode == "m" else []
    # SpikingJelly 2's reset_net remembers a network's modules, and these networks grow.
    for part in (part for part in module.modules() if hasattr(part, "reset")):
        part.reset()
    y = module(x)
    for hook in hooks:
        hook.remove()
    return y, fired


@torch.no_grad()
def livened(module, x):
    """Batch norms are fitted to x, and their currents set near the threshold."""
    norms = [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train().weight.uniform_(0.7, 1.5)
        norm.bias.uniform_(0.1, 0.7)
    run(module, x)
    return module.eval()


def random_neuron(rng):
    shared = {"v_threshold": rng.uniform(0.4, 1.2), "v_reset": rng.choice([0.0, None])}
    leaky = shared | {"decay_input": rng.random() < 0.5}
    return rng.choice(
        [
            neuron.IFNode(**shared),
            neuron.LIFNode(rng.uniform(1.3, 2.2), **leaky),
            neuron.ParametricLIFNode(rng.uniform(1.3, 2.2), **leaky),
        ]
    )


def random_network(seed):
    """A network of the supported ops whose layers all fire, and a batch for it."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = rng.randint(2, 5), 6, rng.randint(1, 3), rng.randint(7, 12), rng.randint(7, 12)
    x = rng.choice([spikes(*shape, seed=seed), torch.poisson(torch.ones(shape)), torch.rand(shape)])

    def currents(reads, channels, kernel=(1, 1), stride=1, padding=None):
        padding = (kernel[0] // 2, kernel[1] // 2) if padding is None else padding
        conv = layer.Conv2d(reads, channels, kernel, stride, padding, bias=rng.random() < 0.5)
        return nn.Sequential(conv, layer.BatchNorm2d(channels, eps=rng.choice([1e-5, 1e-2])))

    def block(reads, channels, *geometry):
        return nn.Sequential(currents(reads, channels, *geometry), random_neuron(rng))

    def any_block(reads):
        kernel = rng.randint(1, 3), rng.randint(1, 3)
        return block(reads, rng.randint(3, 6), kernel, rng.randint(1, 2), rng.choice([1, None]))

    def pooled(pool):
        return lambda c: nn.Sequential(layer.SeqToANNContainer(pool), block(c, 4, (3, 3)))

    stages = [
        any_block,
        pooled(nn.MaxPool2d(3, 2, 1)),
        pooled(nn.AvgPool2d(2, 1, 1)),
        pooled(nn.AvgPool2d(2, 2, 1, divisor_override=1)),
        pooled(nn.Upsample(scale_factor=(1, 2))),
        lambda c: Net(lambda m, x: m.out(x + m.a(x)), a=block(c, c, (3, 3)), out=any_block(c)),
        lambda c: Net(lambda m, x: m.n(m.a(x) + x), a=currents(c, c, (3, 1)), n=random_neuron(rng)),
        lambda c: Net(
            lambda m, x: m.out(torch.cat([x, m.a(x)], 2)), a=block(c, 3), out=any_block(c + 3)
        ),
        lambda c: Net(
            lambda m, x: m.n(torch.cat([m.a(x), m.b(x)], 2)),
            a=currents(c, 2),
            b=currents(c, 3, (3, 3)),
            n=random_neuron(rng),
        ),
    ]
    network = nn.Sequential(any_block(shape[2]))

    def so_far():
        return run(multi_step(network), x)[0].shape[2:]

    for stage in rng.sample(stages, rng.randint(1, 3)):
        network.append(stage(so_far()[0]))
    if rng.random() < 0.3:
        network.append(layer.AdaptiveAvgPool2d(1))
    if rng.random() < 0.7:
        hidden = nn.Linear(so_far().numel(), 24), nn.BatchNorm1d(24)
        network.extend([layer.Flatten(), layer.SeqToANNContainer(*hidden), random_neuron(rng)])
        network.append(layer.Linear(24, 5))
    network.append(
        rng.choice(
            [
                nn.Identity(),
                Net(lambda m, x: x.mean(0)),
                Net(lambda m, x: x.sum(0)),
                Net(
                    lambda m, x: (m.n(x), m.n.v_seq)[1],
                    n=neuron.LIFNode(3.0, v_threshold=np.inf, store_v_seq=True),
                ),
            ]
        )
    )
    return livened(multi_step(network), x), x


def plif(**changes):
    return neuron.ParametricLIFNode(**{"decay_input": False, "v_reset": None} | changes)


class Embedding(nn.Module):
    """The authors' attributes and weights, around this project's sampler."""

    def __init__(self, settings):
        super().__init__()
        sampler = settings.changed(norm=False, T=settings.Ts).input_module()
        self._modules.update(sampler.named_children())
        self.inner, self.flat = [sampler], settings.embedding != "arsnn"
        self.nb_steps, self.thresh, self.vreset = settings.input.Tm, settings.thresh, settings.reset
        self.Ts, self.readout, self.abs = settings.Ts, settings.readout, settings.abs
        self.write_zero = settings.write_zero

    def forward(self, events):
        slices = self.inner[0](events.flatten(end_dim=-5).transpose(0, 1)).slices
        return slices[0] if self.flat else slices


class BaseConv(nn.Module):
    def __init__(self, reads, channels, size, stride, make):
        super().__init__()
        conv = nn.Conv2d(reads, channels, size, stride, size // 2, bias=False)
        self.conv = layer.SeqToANNContainer(conv) if make else conv
        self.bn = layer.BatchNorm2d(channels, 1e-3, step_mode="m" if make else "s")
        self.act = multi_step(make()) if make else nn.SiLU(inplace=True)

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


def focus(m, x):
    corners = [x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
    return m.conv(torch.cat(corners, dim=1))


def csp(reads, channels, units, make, shortcut=True):
    half = channels // 2

    def bottleneck():
        return Net(
            lambda m, x: m.conv2(m.conv1(x)) + x if shortcut else m.conv2(m.conv1(x)),
            conv1=BaseConv(half, half, 1, 1, make),
            conv2=BaseConv(half, half, 3, 1, make),
        )

    return Net(
        lambda m, x: m.conv3(torch.cat((m.m(m.conv1(x)), m.conv2(x)), dim=-3)),
        conv1=BaseConv(reads, half, 1, 1, make),
        conv2=BaseConv(reads, half, 1, 1, make),
        conv3=BaseConv(channels, channels, 1, 1, make),
        m=nn.Sequential(*(bottleneck() for _ in range(units))),
    )


class Darknet(nn.Module):
    def __init__(self, base, make, extra):
        super().__init__()
        self.stem = layer.SeqToANNContainer(Net(focus, conv=BaseConv(8, base, 3, 1, None)))
        for index, units in enumerate((1 + extra, 3, 3, 1)):
            wide = base << index + 1
            parts = [BaseConv(wide // 2, wide, 3, 2, make), csp(wide, wide, units, make, index < 3)]
            if index == 3:
                pools = (layer.SeqToANNContainer(nn.MaxPool2d(k, 1, k // 2)) for k in (5, 9, 13))
                spp = Net(
                    self.pyramid,
                    conv1=BaseConv(wide, wide // 2, 1, 1, make),
                    m=nn.ModuleList(pools),
                    conv2=BaseConv(2 * wide, wide, 1, 1, make),
                )
                parts.insert(1, spp)
            setattr(self, f"dark{index + 2}", nn.Sequential(*parts))

    @staticmethod
    def pyramid(m, x):
        x = m.conv1(x)
        return m.conv2(torch.cat([x] + [pool(x) for pool in m.m], dim=-3))

    def forward(self, x):
        fine = self.dark3(self.dark2(self.stem(x)))
        return fine, (middle := self.dark4(fine)), self.dark5(middle)


class PAFPN(nn.Module):
    def __init__(self, base, make, extra, spiking):
        super().__init__()
        self.backbone, self.spiking = Darknet(base, make, extra), spiking
        make, (a, b, c) = make if spiking else None, (4 * base, 8 * base, 16 * base)
        upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.upsample = layer.SeqToANNContainer(upsample) if spiking else upsample
        self.lateral_conv0, self.C3_p4 = BaseConv(c, b, 1, 1, make), csp(c, b, 1, make, False)
        self.reduce_conv1, self.C3_p3 = BaseConv(b, a, 1, 1, make), csp(b, a, 1, make, False)
        self.bu_conv2, self.C3_n3 = BaseConv(a, a, 3, 2, make), csp(b, b, 1, make, False)
        self.bu_conv1, self.C3_n4 = BaseConv(b, b, 3, 2, make), csp(c, c, 1, make, False)

    def forward(self, x):
        fine, middle, coarse = (y if self.spiking else y.mean(axis=0) for y in self.backbone(x))
        top = self.lateral_conv0(coarse)
        centre = self.reduce_conv1(self.C3_p4(torch.cat([self.upsample(top), middle], -3)))
        p3 = self.C3_p3(torch.cat([self.upsample(centre), fine], -3))
        p4 = self.C3_n3(torch.cat([self.bu_conv2(p3), centre], -3))
        return p3, p4, self.C3_n4(torch.cat([self.bu_conv1(p4), top], -3))


class Head(nn.Module):
    def __init__(self, base, classes, levels, make):
        super().__init__()
        self.strides, self.spiking, wide = [8, 16, 32][:levels], bool(make), 4 * base
        self.decode_in_inference = True
        self.stems = nn.ModuleList(BaseConv(wide << n, wide, 1, 1, make) for n in range(levels))
        for name in ("cls", "reg"):
            towers = ([BaseConv(wide, wide, 3, 1, make) for _ in "12"] for _ in self.strides)
            setattr(self, f"{name}_convs", nn.ModuleList(nn.Sequential(*x) for x in towers))
        for name, channels in (("cls", classes), ("reg", 4), ("obj", 1)):
            convs = (nn.Conv2d(wide, channels, 1) for _ in self.strides)
            convs = map(layer.SeqToANNContainer, convs) if make else convs
            setattr(self, f"{name}_preds", nn.ModuleList(convs))

    def forward(self, levels):
        rows = []
        for k, (stride, x) in enumerate(zip(self.strides, levels, strict=False)):
            x = self.stems[k](x.mean(axis=0) if x.dim() == 5 and not self.spiking else x)
            kinds, boxes = self.cls_convs[k](x), self.reg_convs[k](x)
            maps = self.reg_preds[k](boxes), self.obj_preds[k](boxes), self.cls_preds[k](kinds)
            box, *scores = (y.mean(axis=0) if self.spiking else y for y in maps)
            cells = torch.stack(torch.meshgrid(*map(torch.arange, x.shape[:-3:-1]), indexing="xy"))
            if self.decode_in_inference:
                box = torch.cat([box[:, :2] + cells, box[:, 2:].exp()], 1) * stride
            rows.append(torch.cat([box, *map(F.sigmoid, scores)], 1).flatten(start_dim=2))
        return torch.cat(rows, dim=2).permute(0, 2, 1)


class SpikingYOLOX(nn.Module):
    """EAS-SNN with the authors' names, and with an option for each of some common changes."""

    def __init__(self, make=plif, extra=0, levels=3, use_spike="full_spike", **sampler):
        super().__init__()
        settings, base = configure(**sampler), 4
        self.nb_steps, self.embedding = settings.T, Embedding(settings)
        if settings.norm:
            self.embedding = nn.ModuleList([self.embedding, nn.BatchNorm2d(2, 1e-3)])
        self.backbone = PAFPN(base, make, extra, use_spike is not True)
        self.head = Head(base, 2, levels, make if use_spike == "full_spike_v2" else None)

    def forward(self, x):
        if isinstance(self.embedding, nn.ModuleList):
            x = self.embedding[0](x)
            x = self.embedding[1](x[0] if x.dim() > 4 else x)
        else:
            x = self.embedding(x)
        x, _ = torch.broadcast_tensors(x, torch.zeros((self.nb_steps, *x.shape[-4:])))
        return self.head(self.backbone(x))
