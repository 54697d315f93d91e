"""SAGE: Shapley values of a model's loss."""
