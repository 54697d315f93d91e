"""Weighted least-squares surrogates, for LIME on tables and on images."""
