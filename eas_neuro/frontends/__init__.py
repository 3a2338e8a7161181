"""The sources of a float graph: EAS-SNN checkpoints, SpikingJelly modules, NIR and netx."""
