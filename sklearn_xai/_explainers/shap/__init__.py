"""The ways in which `SHAPExplainer` reaches the same values."""
