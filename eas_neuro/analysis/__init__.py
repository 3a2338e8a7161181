"""Looking inside one network, and at where two differ."""
