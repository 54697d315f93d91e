"""An ensemble's margins for many mixes of a row and a background row, without building the mixes.

Sampled SHAP needs these where a link makes the output non-additive. A mix takes some groups from
one row and the rest from the other, so mixes can part only at splits where the two rows do. One
walk of each tree therefore serves all mixes of a pair of rows: it forks at those splits, and
carries the mixes that reach each node as a bit set.
"""

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.simd import WIDE, add_to, aligned_zeros, unpack_bits
from sklearn_xai._utils.types import Array

_WORDS = 32


@kernel
def _add_margins(nodes: Nodes, mixes: tuple, scratch: tuple, out: Array) -> None:
    """Add the leaves that each mix reaches to `out`, for `_WORDS * WIDE` mixes at a time.

    `mixes` are the arguments of `mixed_margins`. `present` holds, for each group, the mixes that
    take it from the first row. `pending` is the stack of nodes to visit, and `reaching` holds the
    mixes that get to each of them.
    """
    group, pool, first, second, starts, from_first = mixes
    present, pending, reaching, sums = scratch
    for run in range(len(starts) - 1):
        row, other = pool[first[starts[run]]], pool[second[starts[run]]]
        for start in range(starts[run], starts[run + 1], _WORDS * WIDE):
            count = min(_WORDS * WIDE, starts[run + 1] - start)
            n_words = (count + WIDE - 1) // WIDE
            for j in range(len(present)):
                for word in range(n_words):
                    bits = 0
                    for bit in range(min(WIDE, count - word * WIDE)):
                        bits |= from_first[start + word * WIDE + bit, j] << bit
                    present[j, word] = bits
            for tree in range(len(nodes.first_output)):
                pending[0], top = nodes.roots[tree], 0
                for word in range(_WORDS):
                    reaching[0, word] = 0xFFFFFFFF
                while top >= 0:
                    node = pending[top]
                    feature = nodes.feature[node]
                    if feature == LEAF:
                        for k in range(nodes.value.shape[1]):
                            at = (nodes.first_output[tree] + k) * _WORDS * WIDE
                            for word in range(n_words):
                                lanes = unpack_bits(reaching[top, word], WIDE)
                                add_to(sums, at + word * WIDE, lanes * nodes.value[node, k])
                        top -= 1
                        continue
                    right = goes_right(nodes, node, row[feature])
                    pending[top] = nodes.right[node] if right else node + 1
                    if group[feature] < 0 or right == goes_right(nodes, node, other[feature]):
                        continue
                    with_row, with_other = 0, 0
                    for word in range(n_words):
                        both = reaching[top, word]
                        reaching[top, word] = both & present[group[feature], word]
                        reaching[top + 1, word] = both ^ reaching[top, word]
                        with_row |= reaching[top, word]
                        with_other |= reaching[top + 1, word]
                    if with_other and with_row:
                        top += 1
                    elif with_other:
                        for word in range(n_words):
                            reaching[top, word] = reaching[top + 1, word]
                    if with_other:
                        pending[top] = node + 1 if right else nodes.right[node]
            for k in range(len(sums)):
                for mix in range(n_words * WIDE):
                    if mix < count:
                        out[start + mix, k] += sums[k, mix]
                    sums[k, mix] = 0.0


def mixed_margins(
    ensemble: Ensemble,
    group_of_feature: Array,
    pool: Array,
    first: Array,
    second: Array,
    starts: Array,
    from_first: Array,
) -> Array:
    """The margins (m, k) of mixes with the groups in `from_first` from `first`, else `second`.

    `pool` is (rows, used columns), and `starts` delimits the runs that mix the same two rows.
    """
    out = np.tile(ensemble.intercept, (len(first), 1))
    n_groups = from_first.shape[1]  # Each fork on a path is at another group.
    present = np.empty((n_groups, _WORDS), dtype=np.uint32)
    pending = np.empty(n_groups + 2, dtype=np.int32)
    reaching = np.empty((n_groups + 2, _WORDS), dtype=np.uint32)
    sums = aligned_zeros((ensemble.n_outputs, _WORDS * WIDE))
    mixes = group_of_feature, pool, first, second, starts, from_first
    _add_margins(ensemble.nodes, mixes, (present, pending, reaching, sums), out)
    return out
