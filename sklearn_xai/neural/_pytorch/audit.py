"""Checking that a recorded graph holds nothing but linear operations and DeepLIFT's rules."""

import re
from typing import Any

from torch import Tensor

from sklearn_xai._utils.private import ran_in_training_mode

_LINEAR = re.compile(
    "_Rescaled|AccumulateGrad|BackwardHookFunction|Add|Sub|Rsub|Neg|Sum|Mean|Cumsum|Where|"
    "MaskedFill|Fill|Zero|Tri[lu]|(Unsafe)?View|Reshape(Alias)?|Alias|AsStrided|Clone|ToCopy|"
    "Copy(Slices)?|Permute|Transpose|T|Expand|Repeat|Squeeze|Unsqueeze|Select|Slice|Diagonal|"
    "(Unsafe)?Split(WithSizes)?|Unbind|Cat|Stack|Flip|Roll|Rot90|Index(Select|Put|PutImpl|Add)?|"
    "Gather|Unfold|Im2Col|Col2Im|(Pixel|Channel)(Shuffle|Unshuffle)|(Adaptive)?AvgPool.D|"
    "Upsample.*|ConstantPadNd|(Reflection|Replication)Pad.D"
)
_LINEAR_IN_ONE_INPUT = re.compile("Mul|Dot|(Add)?[Mm][mv]|Bmm|Baddbmm|Linear|Convolution")


def operations_without_rule(output: Tensor) -> list[str]:
    """The names of the operations on the way to `output` that are not linear and have no rule."""
    unknown: dict[str, None] = {}
    seen = set()
    pending: list[tuple[Any, str | None]] = [(output.grad_fn, None)]
    while pending:
        node, caller = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        kind = re.sub(r"^.*::|Backward(s|\d*)$", "", node.name())
        # The inner nodes of a composite function have no name of their own.
        caller = node.metadata.get("operation", caller)
        if not _is_linear(kind, node):
            is_custom = hasattr(node, "apply")
            unknown[kind if is_custom or caller is None else f"{caller} ({kind})"] = None
        pending += [(earlier, caller) for earlier, _ in node.next_functions]
    return list(unknown)


def _is_linear(kind: str, node: Any) -> bool:
    varies = [earlier is not None for earlier, _ in node.next_functions]
    if "BatchNorm" in kind:
        return sum(varies) == 1 and not ran_in_training_mode(node)
    if kind == "Div":
        return not any(varies[1:])
    return bool(
        _LINEAR.fullmatch(kind) or (_LINEAR_IN_ONE_INPUT.fullmatch(kind) and sum(varies) == 1)
    )
