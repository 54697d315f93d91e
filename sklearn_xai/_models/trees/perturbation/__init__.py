"""The kernels of permutation importance, PDP, ICE and ALE, which perturb one group at a time."""
