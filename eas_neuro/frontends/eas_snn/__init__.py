"""EAS-SNN: its wiring, its float graph, and in `model` its PyTorch network and checkpoints."""
