"""Each module has `run(bench)`, which times its work through `bench.race`."""
