"""The benchmarks' estimate of a peer's time for the whole work."""

import pytest

from benchmarks import harness


@pytest.mark.parametrize("fixed", [0, 0.3, 5])
@pytest.mark.parametrize("each", [1e-6, 1e-3, 2])
def test_a_peers_fixed_costs_are_counted_once(monkeypatch, fixed, each):
    monkeypatch.setattr(harness, "best_time", lambda call, budget, most=1: (call(), None))
    seconds, _, _ = harness.Peer(lambda size: fixed + each * size, 10_000).time(budget=1.5)
    assert seconds == pytest.approx(fixed + each * 10_000)
