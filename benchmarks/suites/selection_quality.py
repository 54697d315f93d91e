"""What the three Borutas select on planted problems, summed over seeds. Nothing is timed."""

from benchmarks import borutas, planted

PROBLEMS = [planted.linear, planted.xor, planted.redundant, planted.many_valued, planted.noise]
N_SEEDS = 3


def count(select, tables, threads):
    found, false = sum(borutas.tally(select(X, y, threads), k) for X, y, k in tables)
    return f"{found} of {sum(k for _, _, k in tables)}, {false} false"


def run(bench):
    peers = borutas.PEERS if bench.with_peers else {}
    for problem in PROBLEMS:
        if bench.wants(work := f"Boruta's selections, {problem.__name__}, 400 × 30"):
            tables = [problem(400, 30, seed) for seed in range(N_SEEDS)]
            theirs = [f"{name} {count(f, tables, bench.threads)}" for name, f in peers.items()]
            bench.row(work, count(borutas.ours, tables, bench.threads), "; ".join(theirs), "", "")
