"""Putting a PyTorch model in evaluation mode while it is explained, and then restoring it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch

_lock = Lock()
_users: Counter[tuple[int, str]] = Counter()


@contextmanager
def in_evaluation_mode(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode, frozen weights and full precision, until the last thread leaves.

    Gradients are on, also inside the caller's `no_grad` or `inference_mode`.
    """
    switches = _switches(module)
    with _lock:
        taken = [(o, name) for o, name in switches if (id(o), name) in _users or getattr(o, name)]
        for owner, name in taken:
            _users[id(owner), name] += 1
            setattr(owner, name, False)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        with _lock:
            for owner, name in taken:
                _users[id(owner), name] -= 1
                if not _users[id(owner), name]:
                    del _users[id(owner), name]
                    setattr(owner, name, True)


def _switches(module: torch.nn.Module) -> list[tuple[Any, str]]:
    """The attributes that must be False."""
    layers, parameters = list(module.modules()), list(module.parameters())
    switches: list[tuple[Any, str]] = [(layer, "training") for layer in layers]
    switches += [(parameter, "requires_grad") for parameter in parameters]
    if any(parameter.is_cuda for parameter in parameters):
        switches.append((torch.backends.cudnn, "allow_tf32"))  # It keeps three digits.
        if any(isinstance(layer, torch.nn.RNNBase) for layer in layers):
            switches.append((torch.backends.cudnn, "enabled"))  # No backward pass in this mode.
    return switches
