"""One flat format for tree ensembles, its readers and its kernels."""
