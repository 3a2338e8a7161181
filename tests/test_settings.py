import pytest

from eas_neuro import UserError
from eas_neuro.models import configure, resolve
from eas_neuro.settings import display, parse_assignments


def with_set(*assignments):
    return resolve({"--set": parse_assignments(assignments)})[0].settings


def test_the_strongest_source_wins_and_the_rest_is_assumed():
    config, sources = resolve({"--set": {"Tm": "8"}, "log": {"Tm": 6, "T": 2}})
    assert (config.input.Tm, config.T, config.input.window) == (8, 2, -200)
    assert [sources[name] for name in ("Tm", "T", "window")] == ["--set", "log", "assumed"]


@pytest.mark.parametrize("text", ["256x320", "256X320", "(256, 320)", "256,320", "256 \u00d7 320"])
def test_sizes_as_people_type_them(text):
    assert with_set(f"input_size={text}").input_size == (256, 320)


def test_letter_case_and_spaces_do_not_matter_except_in_names():
    settings = with_set("tm = 8", "RESET=none", "use_spike=FALSE", "class_names=Car, None")
    assert (settings.Tm, settings.reset, settings.use_spike) == (8, None, False)
    assert settings.class_names == ("Car", "None")


def test_what_is_displayed_can_be_typed_back():
    settings = configure(reset=None, width=0.109375, input_size=(64, 96), class_names=("a", "b"))
    typed = [f"{name}={display(value)}" for name, value in settings.values().items()]
    assert with_set(*typed) == settings.settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("treshold=1", "Did you mean 'thresh'"),
        ("Tm", "takes KEY=VALUE"),
        ("Tm=0", "Tm cannot be '0'"),
        ("Tm=true", "Tm cannot be"),
        ("Tm=100000", "less than or equal to 64"),
        ("thresh=nan", "thresh cannot be"),
        ("Ts=2", "Ts must be 1 or equal T"),
        ("window=200", "window cannot be .* give window=-200"),
        ("input_size=100x100", "multiple of 32"),
        ("input_size=64000x64000", "less than or equal to 4096"),
        ("class_names=a,b,c", "3 names for 2 classes"),
        ("measure=timestamp", "measure cannot be"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(UserError, match=message):
        with_set(assignment)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "chain", "thresh": 2}, "thresh is not a setting of the chain"),
        ({"channels": "8,8,8"}, "channels is not a setting of the eas-snn"),
        ({"architecture": "chain", "centred": True}, "boxes would be misplaced"),
        ({"task": "arrays"}, "serves detection, not arrays"),
        ({"architecture": "chian"}, "Did you mean 'chain'"),
    ],
)
def test_a_setting_of_another_kind_of_model_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        configure(**settings)
