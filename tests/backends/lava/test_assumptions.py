"""What the construction takes for granted about Lava, asked of Lava's own code."""

import inspect
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
import scalar_rules
from random_graphs import random_graph
from tiny_graphs import need_lava

from eas_neuro import arithmetic as rule
from eas_neuro.targets import loihi2 as chip
from eas_neuro.targets.loihi2 import formats, parts
from eas_neuro.targets.loihi2.boards import load_board

need_lava()


def test_the_private_attributes_that_we_use_were_read_in_this_version():
    assert version("lava-nc") == "0.10.0"


def test_our_field_widths_are_lavas():
    from lava.lib.dl.netx.utils import num_delay_bits
    from lava.magma.compiler.subcompilers.constants import NUM_VIRTUAL_CORES_L3
    from lava.proc.conv.models import PyConvModelFixed as Conv
    from lava.proc.lif.models import PyLifModelBitAcc as Lif

    model = Lif({})
    assert (model.act_shift, model.decay_shift) == (rule.INPUT_SHIFT, rule.DECAY_BITS)
    assert model.max_uv_val - 1 == rule.POTENTIAL_MAX > 2 * formats.MEMBRANE_MAX
    assert 2 ** (Lif.a_in.precision - 1) - 1 == formats.INPUT_MAX
    assert np.iinfo(Conv.kernel_size.d_type).max == formats.CONV_SIZE_MAX
    assert 2**Lif.vth.precision - 1 == formats.VTH_MAX
    assert 2 ** (Lif.bias_mant.precision - 1) - 1 == formats.BIAS_MANTISSA_MAX
    assert 2**Lif.bias_exp.precision - 1 == formats.EXPONENT_MAX
    assert load_board("oheo-gulch")[1].cores == NUM_VIRTUAL_CORES_L3
    assert num_delay_bits(np.array([formats.DELAY_MAX])) == 6
    with pytest.raises(ValueError):
        num_delay_bits(np.array([formats.DELAY_MAX + 1]))


def test_u_decays_by_one_more_than_du_rounds_towards_zero_and_wraps():
    from lava.proc.lif.models import PyLifModelBitAcc

    model, u = PyLifModelBitAcc({}), [-4097, 4097, -rule.POTENTIAL_MAX]
    model.u, model.v, model.dv = np.array(u), np.array([-4097, -4095, 0]), parts.FORGET
    model.du = parts.FORGET - 4095
    model.subthr_dynamics(np.array([0, 0, -100]))
    kept = [scalar_rules.towards_zero(value * 4095, 4096) for value in u]
    assert model.u.tolist() == [*kept[:2], kept[2] - 6400 + 2**24]
    assert model.v[:2].tolist() == [kept[0] - 1, kept[1]]


@pytest.mark.parametrize(
    ("kernel", "stride", "groups"), [(1, 1, 1), (3, 1, 1), (3, 2, 2), (5, 2, 1), (3, 1, 6)]
)
@pytest.mark.parametrize("message_bits", [0, 16])
def test_the_faster_conv_equals_lavas_which_ignores_its_exponent(
    kernel, stride, groups, message_bits
):
    from lava.proc.conv.models import PyConvModelFixed

    from eas_neuro.backends.lava.fast_models import ConvModel

    rng = np.random.default_rng(kernel)
    weight = 2 * rng.integers(-128, 128, (6, kernel, kernel, 6 // groups)).astype(np.int32)
    spikes = rng.integers(0, 3, (7, 6, 6))
    flipped = weight[:, ::-1, ::-1]
    expected = scalar_rules.correlate(
        spikes if message_bits else spikes.clip(max=1),
        flipped,
        [stride] * 2,
        [kernel // 2] * 2,
        groups,
    )
    for kind in (PyConvModelFixed, ConvModel):
        model, sent = kind({}), []
        pairs = {"kernel_size": kernel, "stride": stride, "padding": kernel // 2, "dilation": 1}
        vars(model).update({name: np.array([value] * 2) for name, value in pairs.items()})
        model.groups, model.num_message_bits, model.weight_exp, model.num_weight_bits = np.array(
            [[groups], [message_bits], [3], [8]]
        )
        model.weight, model.a_buf = weight, np.zeros_like(expected)
        model.s_in, model.a_out = (
            SimpleNamespace(recv=spikes.copy),
            SimpleNamespace(send=sent.append),
        )
        model.run_spk()
        model.run_spk()
        assert expected.any() and not sent[0].any()
        np.testing.assert_array_equal(sent[1], expected * (8 if kind is ConvModel else 1))


def test_the_board_defaults_that_we_repeat_are_lavas():
    from lava.utils.loihi import is_installed, use_ethernet_host

    from eas_neuro.backends.lava import loihi

    defaults = inspect.signature(use_ethernet_host).parameters
    assert defaults["host_binary_path"].default == loihi._HOST_BINARY
    assert defaults["loihi_gen"].default.value == loihi._GENERATION
    assert inspect.signature(is_installed).parameters["module_name"].default == loihi._PROBES


@pytest.mark.parametrize("bits", [8, 4])
def test_bits_exponents_and_sign_modes_agree_with_lava_dl(bits):
    from lava.lib.dl.netx.utils import optimize_weight_bits

    from eas_neuro.backends.lava import processes
    from eas_neuro.backends.lava.supervisor import unregistered

    lowered, purposes = chip.lower(random_graph(1, bits=bits)), set()
    for link in lowered.connections:
        with unregistered():
            ours = processes.synapses(
                link, *(lowered.populations[n] for n in (link.source, link.target))
            )
        if isinstance(link, chip.ConvLink):
            packed, needed, exponent, _ = optimize_weight_bits(ours.weight.init)
            np.testing.assert_array_equal(packed * 2.0**exponent, ours.weight.init)
            assert needed <= ours.num_weight_bits.init == min(bits + 1, 8)
            continue
        # Only the stored synapses: lava-dl would take a zero among negative weights as mixed signs.
        packed, needed, exponent, sign_mode = optimize_weight_bits(link.weights[link.weights != 0])
        fields, stored = ours.proc_params, ours.weights.init.data
        assert fields["sign_mode"].name == sign_mode.name
        values = set(stored * 2.0 ** fields["weight_exp"])
        assert values == set(packed * 2.0 ** (exponent + link.exponent))
        assert -8 <= fields["weight_exp"] <= 7 and fields["num_weight_bits"] <= link.bits
        # lava-dl lets a purely inhibitory mantissa reach -256, which Lava's model clips to -255.
        if packed.min() > -256 or sign_mode.name == "MIXED":
            assert fields["weight_exp"] == exponent + link.exponent
            assert fields["num_weight_bits"] == needed
        purposes.add(link.purpose)
    assert purposes == {"weights", "reset", "bias", "blank", "pool", "upsample", "readout"}
