"""The chips that a graph can be compiled for."""
