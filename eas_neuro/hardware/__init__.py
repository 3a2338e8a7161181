"""What a graph would cost in hardware: operation counts, energy, and the fit on a chip."""
