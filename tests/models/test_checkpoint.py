import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from small_networks import SMALL

from eas_neuro.errors import UserError
from eas_neuro.models import configure, storage
from eas_neuro.models.checkpoint import from_module, load_checkpoint, save_checkpoint
from eas_neuro.models.network import Network

WEIGHT = "backbone.backbone.dark3.0.conv.0.weight"
SHOWN = ("width", "depth", "num_classes", "use_spike", "norm", "embedding", "in_dim")
PAPER = {"model_preset": "gen1"}


@pytest.fixture(scope="module")
def network():
    return Network(configure(**SMALL, Tm=6))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "best_ckpt.pth"


@pytest.fixture
def state(network):
    return dict(network.state_dict())


def table(**values):
    rows = "\n├──┼──┤\n".join(f"│ {key:12} │ {value!r:10} │" for key, value in values.items())
    return f"2024 | INFO - exp value:\n╒══╤══╕\n│ keys │ values │\n╞══╪══╡\n{rows}\n╘══╧══╛\n"


@pytest.mark.parametrize(
    "changes",
    [
        {"use_spike": False, "embedding": "snn", "embedding_depth": 3, "embedding_ksize": 3},
        {"use_spike": True, "embedding": "rsnn", "norm": True, "depth": 0.67},
        {"use_spike": "full_spike_v2", "norm": True, "num_classes": 7, "width": 0.1875},
        {"embedding": "count", "aggregation": "voxel_cube", "depth": 0.1},
        {"use_spike": True, "spiking_stem": True, "aggregation": "voxel_grid"},
    ],
)
def test_a_bare_state_dict_shows_its_architecture(path, changes):
    saved = Network(configure(**SMALL | changes))
    torch.save({f"module.{key}": value for key, value in saved.state_dict().items()}, path)
    loaded = load_checkpoint(path, PAPER)
    for name in {*SHOWN, *changes}:
        assert getattr(loaded.config.settings, name) == getattr(saved.config.settings, name), name
    torch.testing.assert_close(loaded.network.state_dict(), saved.state_dict())
    assert (loaded.sources["width"], loaded.sources["Tm"]) == ("weights", "--model-preset")
    assert not loaded.network.training


def test_the_authors_scores_unused_weights_and_half_precision_load(path, state):
    halved = {key: value.half() for key, value in state.items()}
    halved["embedding.gate_conv_agg.weight"] = torch.ones(4, 2, 5, 5)
    halved["backbone.backbone.dark2.0.act.surrogate_function.inv_sg.alpha"] = torch.tensor(2.0)
    torch.save({"model": halved, "optimizer": {}, "best_ap": np.float64(0.4)}, path)
    loaded = load_checkpoint(path, PAPER)
    np.testing.assert_array_equal(loaded.weights[WEIGHT], halved[WEIGHT].float(), strict=True)
    assert loaded.config.settings.class_names == ("car", "pedestrian")


def test_set_beats_the_logs_last_table_which_beats_the_paper(path, state):
    torch.save(state, path)
    last = table(Tm=8, T=5, reset=None, test_size=(96, 128), input_size=(32, 32), data_name="gen4")
    path.with_name("train_log.txt").write_text(table(Tm=2, thresh=3) + last, newline="\r\n")
    loaded = load_checkpoint(path, {"t": "2"} | PAPER)
    found = {name: (value, loaded.sources[name]) for name, value in loaded.config.values().items()}
    assert found["T"] == (2, "--set")
    assert found["Tm"] == (8, "train_log.txt")
    assert found["reset"] == (None, "train_log.txt")
    assert found["input_size"] == ((96, 128), "train_log.txt")
    assert found["thresh"] == (1, "--model-preset")
    assert found["class_names"][0] == ()  # 1Mpx has three names, and this has two classes.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(measure="timestamp"), "measure cannot be .* came from train_log.txt"),
        (table(Tl=2), "Tl must be 1"),
        (table(Tm=8)[:-9], "no whole table"),
    ],
)
def test_a_log_that_cannot_be_followed_is_refused(path, state, text, message):
    torch.save(state, path)
    path.with_name("train_log.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        load_checkpoint(path)


def test_our_checkpoints_leave_nothing_to_assume(path, network):
    save_checkpoint(path, network)
    path.with_name("train_log.txt").write_text(table(Tm=2))
    loaded = load_checkpoint(path)
    assert loaded.config.settings == network.config.settings and loaded.bits is None
    assert set(loaded.sources.values()) == {"weights", "checkpoint"}
    assert torch.load(path, weights_only=True)["model"].keys() == network.state_dict().keys()


def test_a_live_module_is_copied(network):
    checkpoint = from_module(network)
    assert checkpoint.config.settings == network.config.settings and network.training
    assert not np.shares_memory(checkpoint.weights[WEIGHT], network.state_dict()[WEIGHT].numpy())
    assert from_module(torch.nn.DataParallel(network), {"Tm": 9}).config.input.Tm == 9


def test_set_may_repeat_the_architecture_but_not_change_it(path, state):
    torch.save(state, path)
    load_checkpoint(path, {"depth": "0.35", "use_spike": "FULL_SPIKE", "norm": "None"} | PAPER)
    with pytest.raises(UserError, match=r"have width=0\.125, so --set cannot make it 0\.5"):
        load_checkpoint(path, {"width": "0.5"})


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (WEIGHT, None, "is missing"),
        ("backbone.C3_n4.conv3.act.w", None, "is missing"),
        ("head.extra.weight", torch.ones(1), "is unexpected"),
        (WEIGHT, torch.ones(3), "has shape"),
        (WEIGHT, torch.full((32, 16, 3, 3), torch.nan), "holds NaN"),
        (WEIGHT, torch.ones(32, 16, 3, 3, dtype=torch.int8), "holds torch.int8"),
        ("head.stems.0.bn.running_var", -torch.ones(32), "holds a negative variance"),
    ],
)
def test_a_wrong_key_is_named(path, state, key, value, message):
    state[key] = value
    torch.save({key: value for key, value in state.items() if value is not None}, path)
    with pytest.raises(UserError, match=f"{re.escape(key)} {message}"):
        load_checkpoint(path, PAPER)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (torch.nn.Linear(2, 2).state_dict(), "not an EAS-SNN checkpoint"),
        ({"epoch": 3}, "not an EAS-SNN checkpoint"),
        ([1, 2], "holds no state dict"),
        (torch.nn.Linear(2, 2), "would run code"),
        ({"model": {}, "eas_neuro": {"version": 4}}, "format 4"),
        ({"model": {}, "eas_neuro": None}, "damaged"),
    ],
)
def test_something_else_is_refused(path, contents, message):
    torch.save(contents, path)
    with pytest.raises(UserError, match=message):
        load_checkpoint(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_cut_anywhere_is_refused(path, state, zipped):
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    whole = path.read_bytes()
    for length in (0, 3, 100, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match="cut short"):
            load_checkpoint(path)


def test_a_changed_weight_is_refused(path, state):
    torch.save(state, path)
    data, weights = path.read_bytes(), max(state.values(), key=torch.numel).numpy().tobytes()
    at = data.index(weights)
    path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    with pytest.raises(UserError, match="damaged"):
        load_checkpoint(path)


def test_a_file_saved_without_checksums_loads(path, state):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert load_checkpoint(path, PAPER).config.settings.width == 0.125


@pytest.mark.parametrize(
    ("logged", "message"),
    [
        ({"width": 0.5}, "width=0.125, and train_log.txt has 0.5"),
        ({"depth": 0.67}, "depth=0.33"),
        ({"num_classes": 3}, "num_classes=2"),
        ({"use_spike": "full_spike_v2"}, "use_spike=full_spike"),
        ({"embedding": "rsnn"}, "embedding=arsnn"),
        ({"embedding_depth": 1}, "embedding_depth=2"),
        ({"embedding_ksize": 7}, "embedding_ksize=5"),
        ({"norm": "bn"}, "norm=False"),
        ({"aggregation": "voxel_grid"}, "in_dim=2, and train_log.txt has 1"),
        ({"split": False}, "split=True"),
        ({"spike_fn": "atan"}, "spike_fn=patan"),
    ],
)
def test_the_log_of_another_run_is_refused(path, state, logged, message):
    unused = "embedding.gate_conv_agg.bias", "head.act.surrogate_function.inv_sg.alpha"
    torch.save(state | dict.fromkeys(unused, torch.ones(4)), path)
    own = {"width": 0.125, "depth": 0.35, "norm": None, "split": True, "spike_fn": "patan"}
    path.with_name("train_log.txt").write_text(table(**own))
    assert load_checkpoint(path, PAPER).config.settings.width == 0.125
    path.with_name("train_log.txt").write_text(table(**own | logged))
    with pytest.raises(UserError, match=f"its weights have {message}.* another run's"):
        load_checkpoint(path, PAPER)


def test_a_link_finds_the_log_beside_its_target_before_its_own(path, state, tmp_path):
    torch.save(state, path)
    link = tmp_path / "links/checkpoint.pt"
    link.parent.mkdir()
    link.symlink_to(f"../{path.name}")
    link.with_name("train_log.txt").write_text(table(Tm=2))
    assert load_checkpoint(link, PAPER).config.settings.Tm == 2
    path.with_name("train_log.txt").write_text(table(Tm=8))
    assert load_checkpoint(link, PAPER).config.settings.Tm == 8


def test_code_in_a_checkpoint_does_not_run(path, state, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": state, "extra": MakesFolder()}, path)
    with pytest.raises(UserError, match=r"would run code .*mkdir"):
        load_checkpoint(path)
    assert not (tmp_path / "made").exists()


def test_a_file_past_the_limit_is_not_read(path, state, monkeypatch):
    torch.save(state, path)
    monkeypatch.setattr(storage, "MAX_CHECKPOINT_BYTES", 1000)
    with pytest.raises(UserError, match="limit is 1,000"):
        load_checkpoint(path)


@pytest.mark.parametrize(
    ("ending", "kind"), [(".eas.h5", "a bundle"), (".nir", "a NIR file"), (".net", "a netx file")]
)
def test_another_kind_of_model_is_named_for_what_it_is(cli, shapes, ending, kind):
    path = min((Path(__file__).parents[1] / "fixtures/v2").glob(f"*{ending}"))
    result = cli("train", shapes, "--init", path)
    assert result.code == 2 and f"is {kind}, not a PyTorch checkpoint" in result.err
