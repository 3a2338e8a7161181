"""From a float graph to an integer graph and its host graph, through small named passes."""

from eas_neuro.compiler.pipeline import Compiled, compile_graph, prepare

__all__ = ["Compiled", "compile_graph", "prepare"]
