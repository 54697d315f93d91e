"""Curves of a model along its features."""
