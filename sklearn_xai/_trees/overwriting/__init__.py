"""The kernels of permutation importance, PDP, ICE and ALE, which perturb one player at a time."""
