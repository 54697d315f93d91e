"""Shapley values of any game, by enumeration or by sampling. Nothing here knows of models."""
