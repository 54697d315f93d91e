"""The checks of a comparison: faults in the data or the models that its scores do not show."""
