"""A CUDA graph's rules, on a CPU: a replay repeats the recorded operations on the same tensors.

Whatever Python decided or read while recording stays as it was, and reading a tensor is an error.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS = ("_local_scalar_dense", "nonzero", "is_nonzero", "equal", "masked_select", "lift_fresh")


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in _READS, f"{operation} waits for the host"
        output = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, output))
        return output


def record(_accelerator, work):
    work()
    with _Recorder() as recorder:
        result = work()

    @torch.no_grad()
    def replay():
        with torch.autocast("cpu", enabled=False):
            for operation, args, kwargs, output in recorder.operations:
                fresh = operation(*args, **kwargs)
                for old, new in zip(tree_leaves(output), tree_leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.data.copy_(new)
        return result

    return replay
