"""How many true and false features each method of selection or inference finds, and how fast."""
