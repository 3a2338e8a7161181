"""Training, fine-tuning for the chip, the paper's ablation, and simulated data to try them on."""
