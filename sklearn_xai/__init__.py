"""Explain models the scikit-learn way."""
