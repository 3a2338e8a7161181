"""The calls that `eas_neuro` offers to export, verify, fit and profile a network."""
