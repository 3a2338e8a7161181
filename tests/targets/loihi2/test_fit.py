import csv
import json

import numpy as np
import pytest
from random_graphs import random_network
from small_networks import compiled
from tiny_graphs import chain_graph, residual_graph, saturated_graph

from eas_neuro import UserError
from eas_neuro.graph import Geometry
from eas_neuro.models import configure
from eas_neuro.targets.loihi2 import ConvLink, Population
from eas_neuro.targets.loihi2.boards import load_board
from eas_neuro.targets.loihi2.cores import footprint
from eas_neuro.targets.loihi2.fit import fit
from eas_neuro.targets.loihi2.verification_plan import plan_loads

_, LOIHI = load_board("oheo-gulch")


def convolution(reads, shape, kernel, bits):
    link = ConvLink(
        "x",
        "y",
        np.zeros((shape[2], kernel, kernel, reads), np.int8),
        Geometry((kernel,) * 2),
        bits,
    )
    return footprint(Population("y", "layer", "y", shape, 1), [(link, shape)], LOIHI)


@pytest.mark.parametrize(("network", "bits"), [("yolo-kp", 4), ("yolo-kp", 5), ("pilotnet-lif", 8)])
def test_the_rule_is_near_intels_compiler(shared, network, bits):
    with (shared / "notes" / "loihi_cores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["network"] == network]
    estimates = []
    for row in rows:
        shape = tuple(int(row[f"out_{side}"]) for side in ("width", "height", "channels"))
        estimates.append(
            convolution(int(row["in_channels"]), shape, int(row["kernel"]), bits).cores
        )
    actual = [int(row["cores"]) for row in rows]
    assert sum(estimates) == pytest.approx(sum(actual), rel=0.25)
    assert estimates == pytest.approx(actual, abs=1)


def test_the_limit_that_binds_is_named():
    wide, deep = convolution(16, (64, 64, 16), 3, 8), convolution(512, (8, 8, 512), 3, 8)
    assert (wide.cores, wide.words, wide.limit) == (16, 144 * 3, "neurons")
    assert (deep.tile, deep.cores, deep.limit) == ((8, 8, 16), 32, "synapse memory")
    assert convolution(512, (8, 8, 512), 3, 4).cores == 16


def test_relays_pools_and_the_clock_are_counted():
    result = fit(
        compiled(configure(input_size=(256, 320), use_spike="full_spike")).graph, "hala-point"
    )
    roles = {row.population.role for row in result.populations}
    assert roles == {"layer", "relay", "pool", "upsample", "clock", "readout"}
    assert result.cores > result.layer_cores >= result.layer_neurons / 4096
    assert result.fits and result.chips == -(-result.cores // 120) > 8


def test_a_users_own_board_and_chip(tmp_path):
    board = tmp_path / "mine.toml"
    board.write_text('chips = 1000\nchip = "small.toml"')
    chip = "cores = 12\nneurons_per_core = 8\nsynapse_words_per_core = {}"
    (tmp_path / "small.toml").write_text(chip.format(1000))
    result = fit(residual_graph(), str(board))
    assert (result.board.title, result.cores, result.fits) == ("mine", 4 * 96 // 8 + 1, True)
    (tmp_path / "small.toml").write_text(chip.format(30))
    result = fit(residual_graph(), str(board))
    assert not result.fits and [problem.split()[0] for problem in result.problems] == ["second"]
    (tmp_path / "small.toml").write_text(chip.format(1000).replace("12", "11"))
    result = fit(residual_graph(), str(board))
    assert not result.fits and "last readout takes 12 cores" in result.problems[0]
    board.write_text("chips = 0")
    with pytest.raises(UserError, match="chips cannot be 0"):
        fit(residual_graph(), str(board))


def test_constructs_without_a_precedent_are_listed():
    assert fit(chain_graph()).without_precedent == {
        "several connections out of one population": ["layer0"],
        "Sparse synapses": ["layer0 readout", "layer1 readout"],
        "several readouts": ["layer0 readout", "layer1 readout"],
    }
    found = fit(random_network(2, resets=["hard"])).without_precedent
    assert found["a stride other than 1 or 2"] == ["after_up"]
    assert "after_average" in found["a kernel other than 1x1 or 3x3"]
    assert "after_sum" not in found["a kernel other than 1x1 or 3x3"]
    assert "residual" in found["DelaySparse synapses"]
    assert "dense" in found["several connections into one population"]


def test_a_depthwise_layer_takes_a_word_for_each_of_its_own_taps():
    population, chip = Population("p", "layer", "p", (2, 2, 64), 1), load_board("oheo-gulch")[1]
    link = ConvLink("", "p", np.ones((64, 3, 3, 1)), Geometry((3, 3)), groups=64)
    assert footprint(population, [(link, (4, 4, 64))], chip).words == 64 * 9


def test_wide_inputs_and_unproved_sums_are_warnings():
    assert not fit(chain_graph(size=(256, 510), resets=["hard"])).warnings
    assert "across two chips" in fit(chain_graph(size=(256, 510))).warnings[0]
    wide = fit(chain_graph(size=(2, 512)))
    assert wide.fits and [warning[:24] for warning in wide.warnings] == [
        "layer0 reads 256 columns",
        "layer1 reads 256 columns",
    ]
    unproved = fit(saturated_graph(30, 126, decay=1000))
    assert unproved.fits and "over 16 bits. The loihi backend refuses" in unproved.warnings[0]


def test_reading_every_layer_takes_no_more_chips_than_the_model():
    graph = chain_graph(resets=["hard"] * 5, size=(256, 256), channels=4)
    layers = [layer.name for layer in graph.spiking_layers]
    assert (fit(graph).cores, fit(graph).chips) == (7 * 16, 1)
    *parts, whole = plan_loads(graph, ["held", *layers, *graph.outputs])
    assert [part.values for part in parts] == [layers[:3], layers[3:]]
    assert whole == (graph, ["held", *graph.outputs])
    assert all(fit(part.graph).chips == 1 for part in parts)


def test_the_command(cli, small):
    done = cli("fit", "-m", small / "model.eas.h5", "--board", "Oheo-Gulch", "--json")
    result = json.loads(done.out)
    assert (done.code, result["chips"], result["fits"]) == (0, 1, True)
    assert result["cores"] == sum(row["cores"] for row in result["populations"]) > 57

    done = cli("fit", "--model-preset", "s", "--set", "input_size=256x320")
    assert done.code == 1 and done.out.startswith("It does not fit Kapoho Point")
    assert "eas-neuro optimize" in done.out and "input_size" not in done.out
    assert "Population" not in done.out
    assert "Population" in cli("fit", "-m", small / "model.eas.h5", "--layers").out
    assert "use_spike=full_spike " in done.err and "head." not in done.out

    done = cli("fit", "--model-preset", "s", "--set", "use_spike=False")
    assert done.code == 0 and "Nothing in this model runs on the chip" in done.out

    done = cli("fit", "--board", "kapoho")
    assert done.code == 2 and "Did you mean 'kapoho-point'" in done.err
