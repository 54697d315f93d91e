"""The tabular explainers and the contract they share."""
