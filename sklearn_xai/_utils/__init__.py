"""Plumbing that knows nothing of tables or models: batches, jobs and the compile policy."""
