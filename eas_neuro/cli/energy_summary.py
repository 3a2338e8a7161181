"""What `profile-energy` prints. It ends with every set of prices, not only the flattering one."""

from itertools import accumulate

from eas_neuro.cli.console import print_table, say
from eas_neuro.events import Split
from eas_neuro.report import energy_text as text
from eas_neuro.runtime.inputs import Data
from eas_neuro.runtime.profiling import Profile
from eas_neuro.settings import Settings, describe_architecture
from eas_neuro.targets.loihi2.timing import Timing


def print_profile(profile: Profile, source: Data, synthetic: bool, layers: bool = False) -> None:
    say(f"Estimates for one window: the mean over {profile.windows:,} of {source.name}.")
    if synthetic:
        say(text.SYNTHETIC)
    _print_tables(profile, layers)
    print_table(*text.activity_table(profile))
    say(f"The worst window ends at {_worst_window(profile, source)}.")
    if profile.neurobench:
        say(f"\n{text.NEUROBENCH_SCOPE}:")
        print_table(*text.neurobench_table(profile))
    if profile.chip:
        _print_chip(profile.chip)
    if profile.measured:
        say(f"Measured on the chip: {profile.measured}\n")
    print_verdicts(profile, synthetic)


def print_architecture(profile: Profile, preset: str, settings: Settings, layers: bool) -> None:
    values = describe_architecture(settings)
    say(f"Estimates for one window of the {preset} architecture: {values}.")
    say("ACs depend on spikes, so they need a trained model and a recording.")
    _print_tables(profile, layers)
    print_verdicts(profile, synthetic=False)


def print_verdicts(profile: Profile, synthetic: bool) -> None:
    firing = f", at {text.percent(profile.firing_rate)} firing" if profile.windows else ""
    say(f"A window under each set of prices{firing}{' on synthetic events' * synthetic}:")
    width = max(map(len, profile.estimates))
    for name, estimate in profile.estimates.items():
        say(f"{name:<{width}}  {text.verdict(estimate, profile)}")


def _print_chip(chip: Timing) -> None:
    number = text.number
    say(f"On {chip.chips:,} Loihi 2 chip{'s' * (chip.chips != 1)}, without the host (estimates):")
    say(
        f"A window takes {number(chip.latency_ms)} ms, and up to {number(chip.windows_per_s)} can "
        f"pass in a second. {chip.busiest} has the busiest cores."
    )
    say(f"For each, the host sends {chip.values_in:,} values and reads {chip.values_out:,}.")
    say(
        f"At {number(chip.rate_hz)} windows a second, one costs {number(chip.total_mj)} mJ: "
        f"{number(chip.dynamic_mj)} dynamic, and the rest from {number(chip.static_w)} W of static "
        "power. The other energies here are dynamic only.\n"
    )


def _print_tables(profile: Profile, layers: bool) -> None:
    prices = profile.estimates[profile.prices].prices
    say(f"{prices.title}. {prices.assumes}".strip())
    say(text.COMPARISON)
    if layers:
        print_table(*text.layer_table(profile))
    print_table(*text.operations_table(profile))


def _worst_window(profile: Profile, source: Data) -> str:
    estimate = profile.estimates[profile.prices]
    time = f"{estimate.worst_time / 1e6:.3f} s"
    if not isinstance(source, Split):
        return time
    ends = zip(source.recordings, accumulate(map(len, source.recordings)), strict=True)
    return f"{time} in {next(each.name for each, end in ends if estimate.worst_window < end)}"
