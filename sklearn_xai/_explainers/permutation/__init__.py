"""Importance as the loss of score when a feature is shuffled."""
