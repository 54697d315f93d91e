"""A model as a function on one scale, and the structure that exact methods use."""
