"""What explainers return."""
