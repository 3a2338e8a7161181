"""From a checkpoint's float weights to a bundle."""
