"""The kernels behind permutation, PDP, ICE and ALE: walks that fork at one player's splits."""
