"""A response with some columns overwritten: what permutation, PDP, ICE and ALE share."""
