"""Exact Shapley values and interactions of a flat ensemble."""
