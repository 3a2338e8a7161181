"""Writing a network in the formats that other tools read."""
