"""LIME for tables."""
