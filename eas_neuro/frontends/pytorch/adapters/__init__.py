"""An adapter for each spiking library's neurons, and one for neurons that the user describes.

No library is a dependency. Its adapter is imported only for a module that is built on its classes.
To add one, write a module here with the library's name and a function `adapt`, and list it below.
"""

import importlib

from torch import nn

from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter, library_of
from eas_neuro.frontends.pytorch.adapters.stated import Statements, stated_adapters

LIBRARIES = ("spikingjelly", "snntorch", "sinabs", "norse")


def find_neurons(module: nn.Module, stated: Statements | None = None) -> dict[str, NeuronAdapter]:
    """Give an adapter for each neuron module, by its name. A statement overrules a library.

    Raises:
        UserError: A statement is malformed, or matches no module.
    """
    found = stated_adapters(module, stated or {})
    for name, part in module.named_modules():
        used = {library_of(kind) for kind in type(part).__mro__}
        for library in (library for library in LIBRARIES if library in used):
            adapter = importlib.import_module(f"{__name__}.{library}").adapt(part)
            if adapter and name in found:
                found[name].library = adapter
            elif adapter:
                found[name] = adapter
    return {name: found[name] for name, _ in module.named_modules() if name in found}
