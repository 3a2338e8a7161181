"""Class names: those of the paper's data sets, and a folder's own."""

import re
from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.events.formats.reader import reading

CLASSES_FILE = "classes.txt"
_HEADER = re.compile(r"(class(es)?|class[ _]?names?|names|labels):?", re.IGNORECASE)

# In the order of the authors' checkpoints.
_CALTECH = """
    scorpion brontosaurus ant emu ceiling_fan hedgehog flamingo euphonium crocodile Motorbikes
    okapi Faces_easy chandelier ibis water_lilly anchor cannon butterfly beaver helicopter
    grand_piano brain kangaroo flamingo_head stegosaurus llama umbrella strawberry cup gerenuk
    cellphone panda binocular car_side soccer_ball joshua_tree sea_horse snoopy dalmatian schooner
    pigeon mandolin laptop saxophone hawksbill sunflower pyramid camera cougar_body ketch revolver
    lobster bonsai dollar_bill rooster minaret elephant mayfly Leopards headphone windsor_chair
    dolphin platypus pizza octopus watch lamp accordion yin_yang electric_guitar inline_skate
    wheelchair scissors tick menorah airplanes wild_cat garfield dragonfly rhino wrench stop_sign
    bass ewer chair pagoda crayfish starfish cougar_face lotus metronome ferry buddha barrel
    gramophone crab stapler crocodile_head nautilus trilobite
"""
CLASS_NAMES = {
    "gen1": ("car", "pedestrian"),
    "gen4": ("pedestrian", "two-wheeler", "car"),
    "n-caltech": tuple(_CALTECH.split()),
}


def find_classes_file(split: Path) -> Path | None:
    """The list of names in a split's folder, or else in the data set's."""
    paths = (folder / CLASSES_FILE for folder in (split, split.absolute().parent))
    return next((path for path in paths if path.is_file()), None)


def read_class_names(path: Path) -> tuple[str, ...]:
    """Read one name per line, from class 0 on. A header would shift them all, so it is refused."""
    with reading(path):
        lines = map(str.strip, read_text(path).splitlines())
        names = tuple(line for line in lines if line and not line.startswith("# "))
        if names[1:] and _HEADER.fullmatch(names[0]):
            raise UserError(f"Its first line, '{names[0]}', looks like a header. Remove it.")
        if not names or len(set(names)) < len(names):
            raise UserError("It must hold one class name per line, with none repeated.")
    return names


def read_text(path: Path) -> str:
    """Read a small UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError("It is not UTF-8 text. Save it as UTF-8.") from error
