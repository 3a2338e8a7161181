"""Operation counts, and the energy that they are estimated to cost."""
