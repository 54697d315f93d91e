"""Choosing features by an explainer's importances."""
